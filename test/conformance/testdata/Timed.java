import io.weirbridge.worker.Handler;
import io.weirbridge.worker.Worker;
import io.weirbridge.worker.WorkerConfig;

/** A 10 ms handler whose result is when its call started and ended, in nanoseconds. */
public final class Timed {
  public static void main(String[] args) throws Exception {
    Worker.of(Handler.ofText(value -> {
      long start = System.nanoTime();
      Thread.sleep(10);
      long end = System.nanoTime();
      return new StringBuilder().append(start).append(' ').append(end).toString();
    }), WorkerConfig.fromEnvironment()).run();
  }
}
