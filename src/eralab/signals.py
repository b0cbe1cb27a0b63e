"""Ctrl-C, SIGTERM and a scheduler's warning, turned into one exception that Lightning lets through."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

preempted = threading.Event()  # a request to save, and then to go on


def stops() -> list[signal.Signals]:
    """SLURM warns of a job's end with the signal that it is asked for: by custom SIGUSR1, and SIGUSR2 by submitit."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2 if "SUBMITIT_EXECUTOR" in os.environ else signal.SIGUSR1]


class Stopped(BaseException):
    """Not a KeyboardInterrupt, which Lightning would catch and turn into exit code 1."""

    def __init__(self, number: int) -> None:
        self.number = number

    def outcome(self) -> BaseException:
        """What Python code expects of this signal."""
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(128 + self.number)


def handle(handler: Callable[[int, object], None]) -> None:
    if threading.current_thread() is threading.main_thread():  # no other thread may
        for number in stops():
            # SLURM sends SIGTERM ahead of the signal on which submitit requeues, so its jobs must outlive it.
            outlived = number == signal.SIGTERM and "SUBMITIT_EXECUTOR" in os.environ
            signal.signal(number, (lambda *_: preempted.set()) if outlived else handler)


@contextmanager
def handling(handler: Callable[[int, object], None]) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in stops()}
    handle(handler)
    try:
        yield
    finally:
        for number, old in before.items():
            if signal.getsignal(number) is not old:
                signal.signal(number, old)


@contextmanager
def heeding_the_warning() -> Iterator[None]:
    """Between runs too, SIGUSR1 ends the command with the exit code on which it is requeued."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGUSR1, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


class Signals:
    """A handler. It stops at once, or while `deferred` only takes note, so that all ranks can stop together."""

    def __init__(self) -> None:
        self.received, self.time = 0, 0.0
        self.deferred = False

    def __call__(self, number: int, frame: object) -> None:
        if self.received == number == signal.SIGINT:
            os._exit(128 + number)  # every file is replaced atomically, so this is safe
        if not self.received:
            self.received, self.time = number, time.monotonic()
            if not self.deferred:
                raise Stopped(number)
