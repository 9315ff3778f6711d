package io.weirbridge.worker;

import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.net.SocketTimeoutException;
import java.net.http.HttpTimeoutException;
import java.sql.SQLTimeoutException;
import java.util.List;
import org.junit.Test;

/** Tests that need no stage. The conformance suite has the others. */
public class ErrorClassTest {
  @Test
  public void rejectOnKeepsAnOutageUnavailable() {
    Handler handler =
        record -> {
          throw new Handler.Unavailable("down");
        };
    assertThrows(Handler.Unavailable.class, () -> handler.rejectOn(Exception.class).handle(null));
  }

  @Test
  public void timeoutsHaveAnUnknownOutcome() {
    for (Exception timeout :
        List.of(
            new HttpTimeoutException(""),
            new SQLTimeoutException(),
            new IllegalStateException(new SocketTimeoutException()))) {
      assertTrue(timeout.toString(), Messages.convertError(timeout).getOutcomeUnknown());
    }
    assertFalse(Messages.convertError(new IllegalStateException()).getOutcomeUnknown());
  }
}
