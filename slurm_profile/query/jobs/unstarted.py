"""What is missing of an array or a workflow, because it has not started."""

from collections.abc import Iterable

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.job import Job
from slurm_profile.slurm.calls.unstarted import Unstarted, ask_unstarted
from slurm_profile.slurm.script.array_ranges import task_indices
from slurm_profile.slurm.script.dependencies import parse_dependencies
from slurm_profile.text.units import parse_count

_LONGEST_CHAIN = 50


def unstarted_tasks(tasks: list[Job]) -> dict[int, str]:
    """The states of the array's other tasks, by their indices."""
    started = {parse_count(task.label.partition("_")[2]) for task in tasks}
    if all(task.imported_from for task in tasks):
        # A task that one export has as pending, a later one may have as cancelled.
        listed = sorted((pair for task in tasks for pair in task.unstarted_tasks), reverse=True)
        found = [(state, task_indices(text)) for state, text in listed]
    else:
        asked = ask_unstarted(tasks[0].label.partition("_")[0])
        found = [(each.state, each.tasks) for each in reversed(asked)]
    return {n: state for state, indices in found for n in indices if n not in started}


def imported_unstarted(tasks: list[Job]) -> list[Unstarted]:
    """The unstarted tasks of these imported tasks' arrays. Those that still wait come last."""
    found = []
    for array, same in grouped(tasks, lambda task: task.label.partition("_")[0]).items():
        states = unstarted_tasks(same)
        for state, indices in sorted(grouped(states, states.__getitem__).items()):
            found.append(Unstarted(array, indices, state, "", ""))
    return found


def unstarted_after(labels: Iterable[str], user: str) -> list[Unstarted]:
    """The unstarted tasks of these jobs' arrays, and the jobs that wait for any of them."""
    started = set(labels)
    families = {label.partition("_")[0] for label in started}
    found = dict[str, Unstarted]()
    for each in sorted(ask_unstarted(user=user), key=lambda each: int(each.job)):
        tasks = [n for n in each.tasks if f"{each.job}_{n}" not in started]
        is_left = tasks if each.tasks else each.job not in started
        if is_left and families & {each.job, *_awaited(each)}:
            families.add(each.job)
            found.setdefault(each.job, each._replace(tasks=tasks))
    return list(found.values())


def started_before(label: str) -> str | None:
    """For a job that has not started, one that it waits for and that has."""
    earlier = None
    for _ in range(_LONGEST_CHAIN if label.isdecimal() else 0):
        awaited = [job for each in ask_unstarted(earlier or label) for job in _awaited(each)]
        if not awaited:
            break
        earlier = awaited[0]
    return earlier


def _awaited(job: Unstarted) -> list[str]:
    return [each.job.partition("_")[0] for each in parse_dependencies(job.dependency) if each.job]
