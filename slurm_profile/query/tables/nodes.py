"""What jobs tell about nodes: where they fail, how fast they run, and where they go unseen."""

import math
from collections import Counter

from slurm_profile.model.choice import Choice
from slurm_profile.model.formula import literal
from slurm_profile.model.totals import Ends, Failures, NodeEnds, NodeRun, StoppedAgent, Totals
from slurm_profile.query.tables.choosing import condition
from slurm_profile.query.tables.columns import among
from slurm_profile.query.tables.database import Tables
from slurm_profile.settings.loading import ALL_JOBS, Site
from slurm_profile.slurm import states

# Running out of time or memory is not a node's fault.
FAILURES = (states.FAILED, "NODE_FAIL", "BOOT_FAIL")
# A job on more nodes says little about any one of them.
WIDEST_JOB = 16
# Only so many different lists of nodes are looked at, the commonest first.
_MOST_LISTS = 40_000
_MOST_SUSPECTS = 100
# Jobs do the same work if they agree in all of these. A recorded job's `work` is its command.
_SAME_WORK = 'cluster, partition, "user", name, stage, program, cpus, gpus, work'
# Slurm counts in whole seconds, which blurs a shorter run. A recording needs half as long.
SHORTEST_S = 10
# Nodes are judged by about so many of the cluster's latest jobs: for speed, and for failures.
MOST_RUNS = 250_000
MOST_ENDS = 1_000_000
LEAST_UNRECORDED = 3
_ENDS = f"count(*), sum(CASE WHEN {among('state', FAILURES)} THEN 1 ELSE 0 END)"


def latest(choice: Choice, totals: Totals, jobs: int) -> Choice:
    """The last part of the chosen period, which holds about so many jobs."""
    if totals.total.jobs <= jobs or not (totals.first_time and totals.last_time):
        return choice
    span_s = (totals.last_time - totals.first_time) * jobs / totals.total.jobs
    return choice._replace(since=totals.last_time - span_s)


def failures_of(tables: Tables, choice: Choice) -> Failures:
    """How often jobs failed on the most suspect nodes. A filter by state would hide the rate."""
    ended = f"""stored WHERE {condition(choice._replace(states=(), nodes=()))}
        AND NOT {among("state", states.ACTIVE)} AND nodes <= {WIDEST_JOB}"""
    lists = tables.rows(
        f"""SELECT hosts, {_ENDS} FROM {ended} AND hosts IS NOT NULL
        GROUP BY 1 ORDER BY min(nodes) > 1, 2 DESC, 1 LIMIT {_MOST_LISTS}"""
    )
    hosts = {text: _hosts(text) for text, _, _ in lists}
    jobs = Counter[str]()
    failed = Counter[str]()
    for text, count, failures in lists:
        for node in hosts[text]:
            jobs[node] += count
            failed[node] += int(failures)
    usual = failed.total() / max(jobs.total(), 1)
    excess = {n: (count - usual * jobs[n]) / math.sqrt(jobs[n]) for n, count in failed.items()}
    wanted = (n for n in excess if failed[n] > 1 and (not choice.nodes or n in choice.nodes))
    suspects = sorted(wanted, key=lambda node: -excess[node])[:_MOST_SUSPECTS]
    if not suspects:
        return Failures({}, [], [], len(jobs))
    touched = [text for text, nodes in hosts.items() if not nodes.isdisjoint(suspects)]
    place = f"CASE WHEN {among('hosts', touched)} THEN hosts END"
    by_user: dict[tuple[str | None, str | None], Ends] = {}
    on = []
    sql = f'SELECT {place}, "user", partition, {_ENDS} FROM {ended} GROUP BY 1, 2, 3'
    for text, user, partition, count, failures in tables.rows(sql):
        before = by_user.get((user, partition), Ends())
        by_user[user, partition] = Ends(before.jobs + count, before.failed + int(failures))
        if text:
            on.append(NodeEnds(hosts[text], user, partition, Ends(count, int(failures))))
    return Failures(by_user, suspects, on, len(jobs))


def node_runs(tables: Tables, choice: Choice) -> list[NodeRun]:
    """The completed one-node jobs. A wider one does not say which of its nodes held it up."""
    found = tables.rows(
        f"""SELECT dense_rank() OVER (ORDER BY {_SAME_WORK}), node_list, partition,
        CASE WHEN rate > 0 THEN 1 / rate ELSE elapsed_s END
        FROM stored WHERE {condition(choice._replace(nodes=()))}
        AND nodes = 1 AND node_list IS NOT NULL AND state = '{states.COMPLETED}'
        AND elapsed_s >= CASE WHEN accounted THEN {SHORTEST_S} ELSE {SHORTEST_S / 2} END
        LIMIT {2 * MOST_RUNS}"""
    )
    return list(map(NodeRun._make, found))


def unrecording_nodes(tables: Tables, choice: Choice, site: Site) -> list[StoppedAgent]:
    """Nodes that used to record, and whose latest jobs only Slurm knows."""
    if site.record != ALL_JOBS:
        return []
    wanted = Choice(choice.since, choice.until, partitions=site.partitions, nodes=choice.nodes)
    single = f"stored WHERE {condition(wanted)} AND nodes = 1"
    ended = f"NOT {among('state', states.ACTIVE)} AND elapsed_s >= {SHORTEST_S}"
    found = tables.rows(
        f"""SELECT node_list, heard, count(*)
        FROM (SELECT * FROM {single} AND NOT recorded AND {ended})
        JOIN (SELECT node_list, max(started) AS last, max(end_time) AS heard
            FROM {single} AND recorded GROUP BY 1) USING (node_list)
        WHERE started > last GROUP BY 1, 2 HAVING count(*) >= {LEAST_UNRECORDED}
        ORDER BY 3 DESC, 1"""
    )
    if not found:
        return []
    # An agent may be back, and have recorded only wider jobs, or none within the period.
    since = literal(min(heard for _, heard, _ in found))
    later = tables.rows(
        f"""SELECT hosts, max(started) FROM stored WHERE recorded AND started > {since}
        AND cpu_efficiency IS NOT NULL AND {condition(Choice(nodes=[row[0] for row in found[:50]]))}
        GROUP BY 1"""
    )
    back: dict[str, float] = {}
    for text, started in later:
        back |= {node: max(started, back.get(node, 0)) for node in _hosts(text)}
    return [StoppedAgent(*row) for row in found if back.get(row[0], 0) <= row[1]]


def _hosts(text: str) -> frozenset[str]:
    """The nodes in the column `hosts`, without a name that sacct has cut off."""
    return frozenset(name for name in text.split(",") if name and name[-1] != "+")
