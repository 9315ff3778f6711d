import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.util.Locale;

/** Upper-cases lines, with println or through a PrintWriter that is flushed only at the end. */
public class Uppercase {
  public static void main(String[] args) {
    var lines = new BufferedReader(new InputStreamReader(System.in)).lines();
    try (var buffered = new PrintWriter(System.out)) {
      lines
          .map(line -> line.toUpperCase(Locale.ROOT))
          .forEach(args[0].equals("println") ? System.out::println : buffered::println);
    }
  }
}
