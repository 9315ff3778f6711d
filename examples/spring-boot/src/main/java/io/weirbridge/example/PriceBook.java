package io.weirbridge.example;

import java.text.DecimalFormat;
import java.text.DecimalFormatSymbols;
import java.text.ParseException;
import java.util.Locale;
import java.util.concurrent.locks.LockSupport;
import org.springframework.context.annotation.Scope;
import org.springframework.stereotype.Component;

/** Simulates legacy code: it blocks, is not thread-safe, and does not depend on Weir. */
@Component
@Scope("prototype")
final class PriceBook {
  private final DecimalFormat amountFormat =
      new DecimalFormat("0.00", DecimalFormatSymbols.getInstance(Locale.ROOT));
  private double netAmount;

  String withTax(String amount) throws ParseException {
    netAmount = amountFormat.parse(amount).doubleValue();
    LockSupport.parkNanos(10_000_000); // Simulates a 10 ms tax rate lookup.
    return amountFormat.format(netAmount * 1.2);
  }
}
