"""Tests that need no stage. The conformance suite has the others."""

import os
import signal
import socket
import threading
import unittest
from unittest import mock

import weir
from weir._convert import convert_error, convert_output
from weir.v1.weir_pb2 import Outcome


def list_results(value, output):
    return [
        result.value if result.HasField("value") else None
        for result in convert_output(weir.Record(value), output).results
    ]


class OutputTest(unittest.TestCase):
    def test_zero_one_or_many_results(self):
        self.assertEqual(list_results(b"v", None), [])
        self.assertEqual(list_results(None, None), [None])
        self.assertEqual(list_results(None, []), [])
        self.assertEqual(list_results(b"v", b""), [b""])
        self.assertEqual(list_results(b"v", "é"), ["é".encode()])
        self.assertEqual(list_results(b"v", iter([b"a", weir.Result(None)])), [b"a", None])

    def test_dict_is_not_taken_for_its_keys(self):
        with self.assertRaisesRegex(TypeError, "returned dict"):
            list_results(b"v", {"cents": 250})

    def test_endless_generator_is_rejected(self):
        outcome = convert_output(weir.Record(b"v"), iter(lambda: bytes(1 << 20), None))
        self.assertEqual((outcome.kind, outcome.too_large), (Outcome.KIND_REJECTED, True))

    def test_error_with_a_surrogate_is_settled(self):
        self.assertEqual(convert_error(ValueError("\udcff")).error, "ValueError: \\udcff")

    def test_error_whose_str_fails_is_settled(self):
        class UnprintableError(Exception):
            def __str__(self):
                raise AttributeError

        self.assertEqual(convert_error(UnprintableError()).kind, Outcome.KIND_FAILED)


class ConfigTest(unittest.TestCase):
    def test_environment_overrides_defaults(self):
        variables = {"WEIR_STAGE": "a:1, [::1]:2", "WEIR_TIMEOUT": "1m30s", "WEIR_NAME": ""}
        with mock.patch.dict(os.environ, variables):
            actual = weir.Config.from_environment(timeout=5, name="billing")
        self.assertEqual(actual, weir.Config(stages=["a:1", "[::1]:2"], timeout=90, name="billing"))

    def test_invalid_settings_name_the_cause(self):
        for settings, expected in [
            ({"stages": "127.0.0.1:7878"}, "list"),
            ({"stages": ["stage"]}, "HOST:PORT"),
            ({"concurrency": 0}, "concurrency"),
            ({"stages": ["stage.example:7878"], "token": "secret"}, "needs tls"),
            ({"tls_ca": "missing.pem"}, "tls_ca"),
        ]:
            with self.subTest(settings), self.assertRaisesRegex(ValueError, expected):
                weir.Config(**settings)


class WorkerTest(unittest.TestCase):
    def test_start_and_close_on_another_thread_leave_no_thread_or_signal_handler(self):
        threads, handler = threading.enumerate(), signal.getsignal(signal.SIGTERM)
        with socket.create_server(("127.0.0.1", 0)) as server:
            config = weir.Config(stages=[f"127.0.0.1:{server.getsockname()[1]}"], drain=0.1)
            worker = weir.Worker(lambda record: None, config)
            starter = threading.Thread(target=worker.start)
            starter.start()
            starter.join()
            server.settimeout(30)
            with server.accept()[0] as connection, self.assertLogs("weir"):
                with connection.makefile("rb") as frames:  # The stream is never completed.
                    next(data for data in iter(frames.read1, b"") if b"weir.v1.records" in data)
                self.assertIs(signal.getsignal(signal.SIGTERM), handler)
                worker.close()
        self.assertEqual(threading.enumerate(), threads)

    def test_async_handler_is_refused(self):
        async def handle(record):
            return None

        with self.assertRaisesRegex(TypeError, "not async"):
            weir.Worker(handle)
