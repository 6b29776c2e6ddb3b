"""The training loop."""

from collections.abc import Iterator

from wdro_bench.runs.metrics import evenly_spaced
from wdro_bench.training.active import ActiveRun

LOG_POINTS, PROBE_POINTS = 100, 10


def train(run: ActiveRun) -> Iterator[None]:
    """Train from wherever the run stands, and test it.

    It yields after each step, for the worker to give other runs a turn, or to save and stop. What
    is due follows from the saved state alone, so a stop at any point resumes exactly.
    """
    config = run.job.config
    log_steps = evenly_spaced(config.total_steps, LOG_POINTS)
    probe_steps = evenly_spaced(config.total_steps, PROBE_POINTS) - {config.total_steps}
    while True:
        if run.step in probe_steps and run.step not in run.journal.probes:
            run.probe()  # accuracy and gradient norms, on a sample of the test set
        if run.step >= config.last_step:
            break
        with run.timed():
            run.trainer.step()  # take a batch, differentiate, move: `Learner.update`
        if run.step in log_steps:
            run.log()
        if run.step == config.last_step or run.unsaved_seconds >= config.checkpoint_seconds:
            run.save()
        yield
    run.test()  # on the whole test set, clean and under noise, and write the result
