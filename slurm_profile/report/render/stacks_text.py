"""Folded stacks for the terminal. However many ranks a job has, they fit on one screen."""

import os
import re

from slurm_profile.analysis.evidence.waits import number_ranges
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import StackGroup, is_installed, merged_by_line, own_index
from slurm_profile.model.wall import LOCK, SUBPROCESS, WALL_KINDS
from slurm_profile.text.words import counted, listed, printable, shortened

_SCREEN_LINES = 22
_WIDTH = 79
_MOST_OWN_FRAMES = 3
_MOST_NODES = 2
_PACKAGE = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python[\d.]+t?)/")


def stacks_lines(label: str, groups: list[StackGroup], everything: bool) -> list[str]:
    processes = counted(_processes(groups), "process", "es")
    nodes = counted(len({node for group in groups for node in group.nodes}), "node")
    lines = [f"Job {label}: {processes} on {nodes}"]
    if everything:
        for group in groups:
            lines += ["", _heading(group, None), *(f"    {_whole(f)}" for f in group.frames)]
        return [printable(line) for line in lines]
    shown = _telling(merged_by_line(groups))
    blocks = [["", _heading(group, _MOST_NODES), *_main_frames(group)] for group in shown]
    chosen = _that_fit(shown, blocks, _SCREEN_LINES - 3)
    for index in chosen:
        lines += blocks[index]
    left = _processes(groups) - _processes([shown[index] for index in chosen])
    more = f"{counted(left, 'more process', 'es')}, and every frame" if left else "Every frame"
    lines += ["", f"{more}: profjob stacks {label} --all"]
    return [shortened(printable(line), _WIDTH) for line in lines]


def _telling(groups: list[StackGroup]) -> list[StackGroup]:
    """Leave out shells, launchers and idle workers, unless the job waits for those workers."""
    waits_for_workers = any(group.leading and group.kind == SUBPROCESS for group in groups)

    def is_telling(group: StackGroup) -> bool:
        if group.leading or group.is_thread or group.kind not in (SUBPROCESS, LOCK):
            return True
        return waits_for_workers and bool(group.frames)

    return list(filter(is_telling, groups)) or groups


def _processes(groups: list[StackGroup]) -> int:
    return sum(len(group.pids) for group in groups if not group.is_thread)


def _that_fit(groups: list[StackGroup], blocks: list[list[str]], room: int) -> list[int]:
    """The groups to show: the place of most leaders, and then the odd ones."""
    sizes = [len(group.pids) if group.leading else 0 for group in groups]
    usual = [sizes.index(max(sizes))] if sizes else []
    chosen = []
    for index in dict.fromkeys([*usual, *range(len(groups))]):
        room -= len(blocks[index])
        if room < 0:
            break
        chosen.append(index)
    return sorted(chosen)


def _heading(group: StackGroup, most_nodes: int | None) -> str:
    if len(group.ranks) == 1:
        who = f"Rank {group.ranks[0]}"
    elif group.ranks:
        most = len(group.ranks) if most_nodes is None else 3
        who = f"{len(group.ranks):,} ranks ({number_ranges(group.ranks, most)})"
    elif group.is_thread:
        who = f"{counted(len(group.pids), 'thread')} of {group.program}"
    elif len(group.pids) > 1:
        who = f"{len(group.pids):,} of {group.program}"
    else:
        who = group.program
    if len(group.pids) == 1:
        who += f", pid {group.pids[0]},"
    nodes = listed(list(group.nodes), len(group.nodes))
    if most_nodes and len(group.nodes) > most_nodes:
        nodes = counted(len(group.nodes), "node")
    what = "stopped" if group.state == "stopped" else WALL_KINDS[group.kind]
    return f"{who} on {nodes}: {what}"


def _main_frames(group: StackGroup) -> list[str]:
    """The call that the user's own line is in, and the user's frames from there on outwards."""
    frames = group.frames
    own = own_index(frames)
    if own is None:
        return [f"    {_brief(frame)}" for frame in frames[:_MOST_OWN_FRAMES]]
    callers = [frame for frame in frames[own + 1 :] if not is_installed(frame.file)]
    lines = [f"    in {group.call}"] if group.call else []
    return lines + [f"    {_brief(frame)}" for frame in [frames[own], *callers][:_MOST_OWN_FRAMES]]


def _brief(frame: Frame) -> str:
    file = (
        _PACKAGE.sub("", frame.file) if is_installed(frame.file) else os.path.basename(frame.file)
    )
    return _whole(frame._replace(file=file))


def _whole(frame: Frame) -> str:
    return f"{frame.function} ({frame.file}" + (f":{frame.line})" if frame.line else ")")
