"""Put the best options to Slurm: whether it would take them, and when it would start them."""

from dataclasses import replace

from slurm_profile.analysis.compare.groups import median
from slurm_profile.analysis.predict.options import Outlook
from slurm_profile.model.job import Job
from slurm_profile.slurm.calls.submit import Forecast, foresee
from slurm_profile.slurm.config.partitions import Partition

# Each question makes the controller try to schedule a job.
_MOST_QUESTIONS = 8


def with_queue(
    outlook: Outlook, partitions: dict[str, Partition], sbatch: list[str], runs: list[Job]
) -> Outlook:
    """Add the wait in the queue to each option, and drop those that Slurm refuses.

    Slurm is asked about the first few options on each partition. The others wait as long as those
    do, or else as long as `runs` have waited there.
    """
    options = []
    refusals = {}
    asked: dict[str | None, list[float | None]] = {}
    for option in outlook.options:
        name = option.ask.partition
        forecast = Forecast()
        waits_s = asked.setdefault(name, [])
        if name in partitions and len(waits_s) < _MOST_QUESTIONS:
            forecast = foresee([*sbatch, *option.ask.options])
            waits_s.append(forecast.wait_s)
        if forecast.refusal:
            refusals[name or ""] = f"Slurm refuses its jobs ({forecast.refusal})"
            continue
        earlier_s = median(run.queue_wait_s for run in runs if run.partition == name)
        known = (
            wait_s for wait_s in (forecast.wait_s, median(waits_s), earlier_s) if wait_s is not None
        )
        options.append(replace(option, wait_s=next(known, None)))
    taken = {name for name, waits_s in asked.items() if median(waits_s) is not None}
    if refusals and not taken:  # Most likely for want of an account, so the prediction stands.
        return replace(
            outlook, notes=[f"{next(iter(refusals.values()))}. Pass it options with --sbatch."]
        )
    closed = {name: why for name, why in refusals.items() if name not in taken}
    options = [option for option in options if option.ask.partition not in closed]
    return replace(outlook, options=options, left_out=outlook.left_out | closed)
