"""What the jobs on a node share: its counters, the agent's children, and the way to the store."""

import resource
import time

from slurm_profile.collectors.machine import read_machine
from slurm_profile.collectors.node import Node
from slurm_profile.record.agent.publisher import SitePublisher
from slurm_profile.record.agent.registry import Registry
from slurm_profile.record.children import Children
from slurm_profile.record.squeue_call import SqueueCall
from slurm_profile.settings.failures import OwnFailures
from slurm_profile.slurm.config.node_types import node_type

# Jobs that are sampled together get the same reading of the node.
_FRESH_S = 0.05


class SharedNode:
    def __init__(self, spool: str, store: str) -> None:
        self.registry = Registry(spool)
        self.publisher = SitePublisher(store, self.registry.outgoing)
        self.children = Children()
        self.squeue_calls: set[SqueueCall] = set()
        self.machine = read_machine()
        node_type(None, None)  # Slurm's settings are read once, before there is a job to hold up.
        self.recorded_jobs = 0
        self.profiles = False
        self.output_lines = 0
        self.failures: OwnFailures = {}
        self.keeps_arguments = False
        # Whether jobs are recorded with the hardware's counters.
        self.counts = False
        # The CPU time that a job would have cost, had it been recorded since the agent's start.
        self.cost_s = self._used_s = 0.0
        self.counters = Node(fresh_s=_FRESH_S)

    def share_out_cost(self) -> None:
        """Divide the CPU time of the agent and its children equally among the recorded jobs."""
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        before_s = self._used_s
        self._used_s = time.process_time() + ended.ru_utime + ended.ru_stime
        self.cost_s += (self._used_s - before_s) / max(self.recorded_jobs, 1)
