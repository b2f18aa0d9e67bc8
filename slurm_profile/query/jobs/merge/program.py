"""Find the command that did a job's work."""

from collections.abc import Sequence

from slurm_profile.model.arithmetic import grouped
from slurm_profile.model.command_run import COPY, SHORT, CommandRun
from slurm_profile.model.recording import CommandUse, Recording
from slurm_profile.system.program_names import SHELLS, SLEEPERS, STARTERS, runs_scripts

# A command with no more CPU time than this is judged by how long it ran.
_IDLE_CPU_S = 0.1


def main_command(recordings: list[Recording], uses: Sequence[CommandUse]) -> CommandRun | None:
    """The busiest command, or the program that it started if that did most of the work.

    `uses` are the job's processes by name, the busiest first.
    """
    runs = (run for r in recordings for run in r.command_runs if _is_users_program(run))
    commands = [
        same[0]._replace(
            cpu_s=sum(run.cpu_s for run in same), elapsed_s=sum(run.elapsed_s for run in same)
        )
        for same in grouped(runs, lambda run: run.command).values()
    ]
    main = max(commands, key=_importance, default=None)
    if main and main.pipeline and main.cpu_s <= _IDLE_CPU_S:  # Its stages all lasted equally long.
        stages = [run for run in commands if run.pipeline == main.pipeline]
        main = max(stages, key=lambda run: run.cpu_s)
    busiest = next((u for u in uses if u.name not in (*SHELLS, *STARTERS, "profjob")), None)
    if busiest is None:
        return main
    is_inner = main and busiest.cpu_s > max(0.6 * main.cpu_s, _IDLE_CPU_S)
    is_named = any(run.name == busiest.name for run in commands) or runs_scripts(busiest.name)
    if main and (is_named or not is_inner):
        return main
    seen = (p for r in recordings for p in r.processes if p.name == busiest.name and p.command)
    script = next((p.command for p in seen), None) if runs_scripts(busiest.name) else None
    command = f"{busiest.name} {script}" if script else busiest.name
    return CommandRun(command, busiest.name, 0, 0, 0, busiest.cpu_s)


def _is_users_program(run: CommandRun) -> bool:
    """Whether a run is the user's work. Of profjob's own commands, only a kernel is."""
    if run.program == "profjob":
        return run.command == "profjob kernel"
    return run.command != SHORT and not run.program.startswith("slurm_profile.")


def _importance(run: CommandRun) -> tuple[bool, bool, bool, float]:
    worked = run.cpu_s > _IDLE_CPU_S
    amount = run.cpu_s if worked else run.elapsed_s
    return worked and run.kind != COPY, worked, run.program not in SLEEPERS, amount
