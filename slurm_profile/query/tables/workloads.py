"""What each user's workloads were told, and how their requests have changed."""

from slurm_profile.model.choice import Choice
from slurm_profile.model.row import SLOWED_BY_OTHERS, RowFinding
from slurm_profile.model.totals import CORES_PER_GPU, Advice, Shape
from slurm_profile.query.tables.choosing import condition
from slurm_profile.query.tables.columns import among
from slurm_profile.query.tables.database import FINDINGS, Tables
from slurm_profile.slurm import states

_ENDED = f"NOT {among('state', [*states.ACTIVE, states.PROBED])}"
_WORK = '"user", coalesce(stage, name)'


def advice_by(tables: Tables, choice: Choice, by: str, most: int) -> dict[str, list[Advice]]:
    """The findings of each `user` or `account`, the largest stakes first.

    A finding that a workload's latest run no longer has counts as mended, and is left out.
    """
    where = f"{condition(choice)} AND state != '{states.PROBED}'"
    same = f'PARTITION BY "{by}", {_WORK}, finding'
    found = f"""SELECT "{by}" AS whose, "user", coalesce(stage, name) AS workload, label, started,
        count(*) OVER ({same}) AS runs, finding, severity, summary, fix,
        sum(core_hours) OVER ({same}) AS core_hours, sum(gpu_hours) OVER ({same}) AS gpu_hours,
        sum(gb_hours) OVER ({same}) AS gb_hours,
        row_number() OVER ({same} ORDER BY started DESC, label) AS age
        FROM {FINDINGS} WHERE {where} AND NOT {among("finding", SLOWED_BY_OTHERS)}"""
    latest = f"""SELECT "user", coalesce(stage, name) AS workload, max(started) AS started
        FROM stored WHERE {where} AND {_ENDED} AND state != '{states.CANCELLED}' GROUP BY 1, 2"""
    ranked = f"""SELECT *, row_number() OVER (PARTITION BY whose
            ORDER BY core_hours + {CORES_PER_GPU} * gpu_hours DESC NULLS LAST, workload, finding)
            AS place
        FROM (SELECT f.* FROM ({found}) f LEFT JOIN ({latest}) l
            ON f."user" = l."user" AND f.workload = l.workload
            WHERE age = 1 AND f.started >= coalesce(l.started, 0))"""
    advice: dict[str, list[Advice]] = {}
    for whose, user, name, label, runs, *finding in tables.rows(
        f"""SELECT whose, "user", workload, label, runs, {", ".join(RowFinding._fields)}
        FROM ({ranked}) WHERE place <= {most} ORDER BY place"""
    ):
        advice.setdefault(whose, []).append(Advice(user, name, label, runs, RowFinding(*finding)))
    return advice


def latest_findings(tables: Tables, choice: Choice) -> dict[tuple[str, str], set[str]]:
    """The findings of each user's and workload's latest run, if it completed and was recorded."""
    runs = f"""SELECT "user", coalesce(stage, name) AS workload, label, started, state, recorded,
        cpu_efficiency, row_number() OVER (PARTITION BY {_WORK} ORDER BY started DESC, label) AS age
        FROM stored WHERE {condition(choice)} AND {_ENDED}"""
    found: dict[tuple[str, str], set[str]] = {}
    for user, name, finding in tables.rows(
        f"""SELECT r."user", workload, finding FROM ({runs}) r
        LEFT JOIN (SELECT * FROM {FINDINGS} WHERE {condition(choice)}) f
            ON f.label = r.label AND f.started = r.started
        WHERE age = 1 AND r.state = '{states.COMPLETED}' AND r.recorded
        AND r.cpu_efficiency IS NOT NULL"""
    ):
        found.setdefault((user, name), set()).add(finding)
    return found


def shapes_by_workload(tables: Tables, choice: Choice) -> dict[tuple[str, str], list[Shape]]:
    """The requests of each user's workloads that have made several, all for the same program."""
    done = f"state = '{states.COMPLETED}'"
    figures = ", ".join(f"avg(CASE WHEN {done} THEN {name} END)" for name in Shape._fields[-4:])
    shapes = f"""SELECT "user", workload,
        min(program) AS program, max(program) AS other_program,
        partition, nodes, charged_cores, gpus, mem_bytes, count(*), count(*) FILTER ({done}),
        min(started), min(end_time), max(started), {figures}
        FROM {tables.chosen(choice)} WHERE {_ENDED} AND state != '{states.CANCELLED}'
        AND began = started GROUP BY 1, 2, 5, 6, 7, 8, 9"""
    same = 'OVER (PARTITION BY "user", workload)'
    found: dict[tuple[str, str], list[Shape]] = {}
    for user, name, _, _, *shape in tables.rows(
        f"""SELECT * FROM (SELECT *, count(*) {same} AS shapes,
        min(program) {same} != max(other_program) {same} AS is_mixed FROM ({shapes}))
        WHERE shapes > 1 AND NOT coalesce(is_mixed, false)"""
    ):
        found.setdefault((user, name), []).append(Shape._make(shape[:-2]))
    return found
