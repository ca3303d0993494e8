"""Calls in another process, which is replaced when one of them leaves it of no use.

A kernel that faults ends its CUDA context, and only a new process gets a new one. Starting one
takes seconds, so it serves for as long as it can.
"""

import contextlib
import multiprocessing
import os
import tempfile
from unittest import mock

_MAX_MESSAGE = 2000


class Failure(Exception):
    """Says what a call raised, or how its process ended."""


@contextlib.contextmanager
def temporary_caches():
    """Ours and PyTorch's start empty, here and in new processes, and the user's are left alone."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, FUSEWRIGHT_CACHE_DIR=folder, TORCHINDUCTOR_CACHE_DIR=folder),
    ):
        yield


def describe(error):
    return f"{type(error).__name__}: {error}"[:_MAX_MESSAGE]


class Worker:
    """`probe` is called there after each error, and raises if the process is of no more use."""

    def __init__(self, probe, seconds):
        self._probe, self._seconds, self._process = probe, seconds, None

    def __call__(self, function, *arguments):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(far_end, self._probe))
            self._process.start()
            far_end.close()
        try:
            self._pipe.send((function, arguments))
            if not self._pipe.poll(self._seconds):
                self.close()
                raise Failure(f"it did not end within {self._seconds:g} s")
            result, message, is_usable = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(self._seconds)
            code = self._process.exitcode
            self.close()
            raise Failure(f"its process ended with the code {code}") from None
        if not is_usable:
            self.close()
        if message:
            raise Failure(message)
        return result

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None


def _serve(pipe, probe):
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None, True))
        except Exception as error:
            pipe.send((None, describe(error), _passes(probe)))


def _passes(probe):
    try:
        probe()
    except Exception:
        return False
    return True
