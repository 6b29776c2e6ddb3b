"""Noticing an error that would fail every run of a sweep."""

import re
from collections.abc import Sequence
from typing import TypeVar

from wdro_bench.training.events import Event

SUSPICIOUS = 2
Item = TypeVar("Item")


class Streak:
    """Failures in a row with one cause.

    Neighbouring runs share most settings, so a few prove little. The sweep's last run, which
    shares the fewest, is therefore tried next, and its failure settles the matter.
    """

    def __init__(self) -> None:
        self.cause, self.jobs = "", set[str]()

    def hear(self, event: Event) -> None:
        if event.kind == "done" and event.step:
            self.jobs = set()
        elif event.kind == "failed" and event.unforeseen:
            cause = re.sub(r"\S*[\d/]\S*", "", event.text)  # sizes and paths differ between runs
            self.jobs = {event.job, *(self.jobs if cause == self.cause else ())}
            self.cause = cause

    def in_order(self, waiting: Sequence[Item]) -> list[Item]:
        return [*waiting[-1:], *waiting[:-1]] if len(self.jobs) >= SUSPICIOUS else [*waiting]

    def is_general(self, order: Sequence[str], waiting: Sequence[str]) -> bool:
        """Whether it has reached a run that comes after all those still `waiting`."""
        later = order[order.index(waiting[-1]) :] if waiting else []
        return len(self.jobs) > SUSPICIOUS and not self.jobs.isdisjoint(later)
