"""One job on this node, from its prolog until its recording is closed."""

import time

from slurm_profile.record.agent import identity, pace, resume
from slurm_profile.record.agent.node import SharedNode
from slurm_profile.record.agent.recorder import LATE_S, ChosenStep, JobRecorder
from slurm_profile.record.agent.registry import Registration
from slurm_profile.record.agent.squeue_calls import JobSqueueCalls
from slurm_profile.record.agent.step_scan import Stepd, open_files
from slurm_profile.record.agent.steps import first_task
from slurm_profile.slurm import states
from slurm_profile.slurm.environment import SlurmJob
from slurm_profile.store import layout

# The SPANK plugin has the slurmstepd of a step that was given `--profjob` hold this file open.
_OPT_IN_FILE = "/memfd:profjob-record (deleted)"
# The pauses between questions at a job's end. While the epilog runs, the controller says only
# COMPLETING.
_END_CALLS_S = (0.3, 1, 2, 4, 8, 16)
# If the epilog could not write its file, a job would never end here. So the controller is asked
# about a job that has had no step for this long.
IDLE_CALL_S = 600
_LEAST_PATIENCE_S = 1
_MOST_UNANSWERED = 3
# The time until a job is looked at again: while it waits for an answer or a task, and otherwise.
_WAITING_S = 0.125
_AT_MOST_S = 32


class NodeJob:
    """A job on this node. Unless `wanted`, it is recorded only from a step that asks for it."""

    def __init__(self, registration: Registration, node: SharedNode, wanted: bool) -> None:
        self.registration = registration
        self._shared_node = node
        self._wanted = wanted
        self.recorder: JobRecorder | None = None
        self.end_time: float | None = None
        self.is_over = False
        self.due_s = 0.0  # When it is next looked at.
        self._stepds: list[Stepd] = []
        self._unread: list[Stepd] = []
        self._squeue_calls = JobSqueueCalls(registration.job_id, node.children, node.squeue_calls)
        self._begun = self._closing = self._finished = False
        self._end_calls = list(_END_CALLS_S)
        self._busy_s = self._asked_s = time.monotonic()
        self._patience_s: float = IDLE_CALL_S

    def end(self, end_time: float) -> None:
        if self.end_time is None:
            self.end_time = end_time
            self.due_s = 0

    def lose_epilog(self) -> None:
        """Note that the job's file has gone, so that only the controller can tell of its end."""
        self._patience_s = _LEAST_PATIENCE_S
        self.due_s = 0

    def add_step(self, stepd: Stepd) -> None:
        """Follow a step of the job. It is called again when a known step has a new task."""
        self._busy_s = time.monotonic()
        self.due_s = 0
        if self.recorder:
            self.recorder.processes.add(stepd)
            self.hurry()
        elif stepd not in self._stepds:
            self._stepds.append(stepd)
            self._unread.append(stepd)

    def hurry(self) -> None:
        if self.recorder:
            self.recorder.due_s = self.due_s = 0

    def descriptors(self) -> list[int]:
        """Descriptors that become readable when a task or a command ends."""
        if self.recorder is None or self._closing:
            return []
        tasks = [d for step in self.recorder.processes.steps for d in step.endings.values()]
        return tasks + self.recorder.session.endings()

    def update(self, live: dict[int, Stepd]) -> None:
        """Do what is due. `live` has the node's steps."""
        if not self._begun:
            self._begin()
        if self.recorder is None:
            self._wait_for_opt_in(live)
        if slurm_job := self._squeue_calls.pending and self._squeue_calls.answer():
            self._take_answer(slurm_job)
        if self.end_time is None:
            self._follow_running()
        elif self.recorder:
            self._close(self.recorder, self.end_time)
        else:
            self.is_over = True
        waits = self._squeue_calls.pending or self._unread or self.end_time is not None
        self.due_s = pace.next_beat_s(_WAITING_S if waits else _AT_MOST_S)
        if self.recorder and not self._closing:
            self.due_s = min(self.due_s, self.recorder.due_s)

    def close(self) -> None:
        self._squeue_calls.drop()
        if self.recorder:
            self._shared_node.recorded_jobs -= 1
            self.recorder.close()

    def _begin(self) -> None:
        job = self.registration
        self._begun = True
        earlier = resume.leftovers(self._shared_node.registry.recordings, job.name)
        last = earlier[-1] if earlier else None
        if job.before_reboot:
            self.end_time = job.start_time
            self._stepds = []
        seen_until = last.recording.heard_time if last else job.start_time
        missed = self.end_time is not None and time.time() - seen_until > LATE_S
        if (last or self._wanted) and not (missed or job.before_reboot):
            self._record(last)
        for leftover in earlier:
            header = leftover.recording.header
            state = states.CUT_SHORT if leftover is last and not self.recorder else states.ENDED
            data = resume.closed(leftover.recording, state)
            self._shared_node.publisher.keep(job.user, header, data)
            layout.remove_database(leftover.recording.path)

    def _record(
        self, earlier: resume.Leftover | None = None, chosen: ChosenStep | None = None
    ) -> None:
        self.recorder = JobRecorder(
            self.registration, self._shared_node, self._stepds, earlier, chosen
        )
        self._shared_node.recorded_jobs += 1
        self._stepds = []
        self._unread = []
        if self.end_time is None:
            self.recorder.sample()
        self.recorder.save()
        if identity.is_first_node(self.registration, self.recorder.request):
            self._squeue_calls.ask_in(0)
        else:
            self._end_calls.clear()

    def _wait_for_opt_in(self, live: dict[int, Stepd]) -> None:
        self._stepds = [stepd for stepd in self._stepds if stepd.pid in live]
        self._unread = [stepd for stepd in self._unread if stepd.pid in live]
        for stepd in list(self._unread):
            if task := first_task(stepd):
                self._unread.remove(stepd)
                if _OPT_IN_FILE in open_files(stepd) and self.end_time is None:
                    self._record(chosen=ChosenStep(stepd, time.time() - task.age_s))
                    return

    def _follow_running(self) -> None:
        if self.recorder and time.monotonic() >= self.recorder.due_s:
            self.recorder.sample()
        now_s = time.monotonic()
        # The longer it has been idle, the less often it is asked about.
        pause_s = min(max(self._patience_s, self._asked_s - self._busy_s), IDLE_CALL_S)
        if self._stepds or (self.recorder and self.recorder.processes.steps):
            self._busy_s = now_s
        elif self._squeue_calls.unanswered >= _MOST_UNANSWERED:
            self.end_time = self._busy_time()
        elif now_s - max(self._busy_s, self._asked_s) > pause_s and not self._squeue_calls.pending:
            self._asked_s = now_s
            self._squeue_calls.ask_in(0)

    def _busy_time(self) -> float:
        return time.time() - (time.monotonic() - self._busy_s)

    def _take_answer(self, slurm_job: SlurmJob) -> None:
        attempt = identity.allocation_of(self.registration, {}).attempt
        requeued = (slurm_job.attempt or 0) > attempt
        if self.recorder and not requeued:
            self.recorder.slurm_job = slurm_job
        if not (requeued or slurm_job.state in states.FINAL):
            return
        if self.end_time is None and time.monotonic() - self._busy_s > self._patience_s:
            self.end_time = (None if requeued else slurm_job.end_time) or self._busy_time()
        if self.recorder and self._finished:
            state = states.REQUEUED if requeued else slurm_job.state
            self.recorder.finish(state, None if requeued else slurm_job.known_exit_code)
            self._end_calls.clear()

    def _close(self, recorder: JobRecorder, end_time: float) -> None:
        if not self._closing:
            self._closing = True
            recorder.sample(end_time)
        if not self._finished:
            if recorder.session.awaited():
                return
            self._finished = True
            recorder.finish(states.ENDED)
        if not self._squeue_calls.pending:
            if self._end_calls:
                self._squeue_calls.ask_in(self._end_calls.pop(0))
            else:
                self.is_over = True
