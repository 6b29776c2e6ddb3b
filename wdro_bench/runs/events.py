"""What a worker tells whoever shows the progress."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Event(NamedTuple):
    kind: Literal["claimed", "note", "progress", "done", "failed", "stopped"]
    job: str
    """The run's id."""
    text: str = ""
    step: int = 0
    seconds_per_step: float = 0
    """Of the run's share of its device's time."""
    share: float = 1
    """How large that share is."""


Listener = Callable[[Event], None]
