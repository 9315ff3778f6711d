"""A worker whose handler takes 10 ms, and returns its start and end in nanoseconds."""

import time

import weir


def sleep_and_report(_):
    start = time.monotonic_ns()
    time.sleep(0.01)
    return f"{start} {time.monotonic_ns()}"


weir.Worker(sleep_and_report).run()
