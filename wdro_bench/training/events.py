"""What a worker tells whoever shows the progress."""

from collections.abc import Callable
from typing import Literal, NamedTuple


class Event(NamedTuple):
    kind: Literal["claimed", "trying", "note", "progress", "done", "failed", "stopped", "refused"]
    """`trying` names the route being prepared, if any. `refused`: the device can run nothing."""
    job: str
    """The run's id."""
    text: str = ""
    step: int = 0
    """For `done`, 0 unless this worker did the work."""
    seconds_per_step: float = 0
    """Of the run's share of its device's time."""
    share: float = 1
    """How large that share is."""
    unforeseen: bool = False
    """Of a failure: it is new, and not one that lies with the run, as divergence does."""


Listener = Callable[[Event], None]
