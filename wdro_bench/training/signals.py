"""Stopping on a signal at a point where the state can be saved."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType
from typing import Any, Self

# SLURM warns with SIGUSR1 or SIGUSR2; SIGHUP is a closed terminal. Windows has only the first two.
NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]
CLOSED_PIPE = 13
"""SIGPIPE, by number since Windows has no name for it."""


class Interrupted(BaseException):
    """Not an Exception, so that no library mistakes it for a failure of its own."""


class Stop:
    """Within this context a signal is only noted, for the training loop to act on."""

    def __init__(self) -> None:
        self.signals: list[int] = []
        self._at_once = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in SIGNALS:
            # `nohup` asks for a hang-up to be ignored.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signals.append(number)
        if self._at_once:
            self._at_once = False
            raise Interrupted

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that changes no state, such as compiling: a signal abandons it."""
        self._at_once = True
        try:
            if self.signals:
                raise Interrupted
            yield
        finally:
            self._at_once = False
