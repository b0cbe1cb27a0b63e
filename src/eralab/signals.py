"""Ctrl-C and SIGTERM, turned into one exception that Lightning lets through."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOPS = (signal.SIGINT, signal.SIGTERM)


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which Lightning would catch and turn into exit code 1."""

    def __init__(self, number: int) -> None:
        self.number = number

    def outcome(self) -> BaseException:
        """What Python code expects of this signal."""
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(128 + self.number)


def handle(handler: Callable[[int, object], None]) -> None:
    if threading.current_thread() is threading.main_thread():  # no other thread may
        for number in STOPS:
            # SLURM sends SIGTERM ahead of the signal on which submitit requeues, so its jobs must outlive it.
            ignored = number == signal.SIGTERM and "SUBMITIT_EXECUTOR" in os.environ
            signal.signal(number, signal.SIG_IGN if ignored else handler)


@contextmanager
def handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in STOPS}
    handle(handler)
    try:
        yield
    finally:
        for number, old in before.items():
            if signal.getsignal(number) is not old:
                signal.signal(number, old)


class Signals:
    """A handler. It stops at once, or while `deferred` only takes note, so that all ranks can stop together."""

    def __init__(self) -> None:
        self.received = 0
        self.deferred = False

    def __call__(self, number: int, frame: object) -> None:
        if self.received == signal.SIGINT:
            os._exit(128 + number)  # every file is replaced atomically, so this is safe
        if not self.received:
            self.received = number
            if not self.deferred:
                raise Stopped(number)
