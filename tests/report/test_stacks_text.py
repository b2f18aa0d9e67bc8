"""The folded view of `profjob stacks`."""

from slurm_profile.model.job_profile import Frame
from slurm_profile.model.stacks import StackGroup, folded
from slurm_profile.report.render.stacks_text import stacks_lines

LIBRARY = [Frame(f"f{n}", f"/env/site-packages/torch/m{n}.py", n) for n in range(40)]


def rank(number, line, call="all_reduce", kind="other_ranks", function="step"):
    frames = (*LIBRARY[number % 3 :], Frame(function, "/src/train.py", line))
    where = ("python train.py", True, "running", kind, call, frames)
    return StackGroup((number,), (9000 + number % 8,), (f"node{number // 8}",), *where)


def screen(groups):
    lines = stacks_lines("7", folded(groups), everything=False)
    assert len(lines) < 24
    assert max(map(len, lines)) < 80
    return "\n".join(lines)


def test_512_ranks_with_their_workers_fit_a_screen_and_the_odd_one_is_first():
    ranks = [rank(n, 50) for n in range(512) if n != 317] + [rank(317, 12, "open", "files")]
    workers = [rank(n, 5, "read", "files")._replace(ranks=(), leading=False) for n in range(512)]
    text = screen(ranks + 4 * workers)
    assert text.splitlines()[2].startswith("Rank 317, pid 9005, on node39")
    assert "511 ranks (0-316, 318-511) on 64 nodes" in text


def test_ranks_that_are_all_over_the_program_fit_too_and_keep_their_usual_place():
    text = screen([rank(n, 50 if n % 2 else 100 + n) for n in range(512)])
    assert "256 ranks (1, 3, 5, …)" in text
    assert "more processes" in text


def test_waiting_workers_are_shown_only_if_the_job_waits_for_them():
    worker = rank(1, 5, "forward", "lock", "evaluate")._replace(ranks=(), leading=False)
    assert "evaluate (train.py:5)" in screen([rank(0, 9, "map", "subprocess"), worker])
    assert "evaluate" not in screen([rank(0, 9, "matmul", "compute"), worker])


def test_a_name_can_not_drive_the_terminal():
    assert "\x1b" not in screen([rank(0, 1, function="\x1b[2J")])
