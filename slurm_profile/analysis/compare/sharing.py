"""Separate jobs that shared a GPU side by side make one run, with their summed rate."""

from slurm_profile.model.arithmetic import grouped, sum_of_all
from slurm_profile.model.job import Job
from slurm_profile.query.jobs.merge.combine import covered_s, total_usage
from slurm_profile.query.jobs.merge.gpus import merge_gpus
from slurm_profile.query.jobs.merge.work import Piece, joined, side_by_side


def join_sharers(runs: list[Job]) -> list[Job]:
    result = [run for run in runs if not (run.rate and run.gpu_uses)]
    sharers = sorted((r for r in runs if r.rate and r.gpu_uses), key=lambda run: run.start_time)
    for on_cards in grouped(sharers, lambda r: frozenset(g.gpu.uuid for g in r.gpu_uses)).values():
        teams: list[list[Job]] = []
        for run in on_cards:
            if not (teams and side_by_side(_pieces([*teams[-1], run]))):
                teams.append([])
            teams[-1].append(run)
        result += [run for team in teams for run in _as_one(team)]
    return sorted(result, key=lambda run: run.start_time)


def _pieces(runs: list[Job]) -> list[Piece]:
    return [Piece(run.start_time, run.recorded_s, run.throughput) for run in runs if run.throughput]


def _as_one(team: list[Job]) -> list[Job]:
    first = team[0]
    throughput = joined(_pieces(team))
    if len(team) == 1 or throughput is None:
        return team
    recordings = [recording for run in team for recording in run.recordings]
    elapsed_s = covered_s(recordings)
    usage = total_usage([run.usage for run in team])
    request = first.request
    if first.on_slurm:  # Off a cluster, each was offered the same machine.
        cpus = sum_of_all(run.request.cpus for run in team)
        mem_bytes = sum_of_all(run.request.mem_bytes for run in team)
        request = request._replace(
            cpus=int(cpus or 0) or None, mem_bytes=int(mem_bytes or 0) or None
        )
    offered_s = elapsed_s * (request.cpus or 0)
    return [
        first._replace(
            label=" & ".join(run.label for run in team),
            elapsed_s=elapsed_s,
            recorded_s=elapsed_s,
            request=request,
            usage=usage,
            cpu_efficiency=usage.cpu_s and usage.cpu_s / offered_s if offered_s else None,
            recordings=recordings,
            gpu_uses=merge_gpus(recordings),
            throughput=throughput,
        )
    ]
