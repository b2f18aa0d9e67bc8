"""How a program shows its progress: a table `[progress.NAME]` of the settings."""

from typing import NamedTuple


class Pattern(NamedTuple):
    """All texts but `unit`, `option` and `advice` are regular expressions."""

    step: str
    unit: str = "steps"
    # It applies to a command with such a program, or with a script that has such a text.
    program: str | None = None
    script: str | None = None
    # The program prints its steps only with this option, and only after a line like `begin`.
    option: str | None = None
    begin: str | None = None
    # Each match in the output adds to the whole run's steps.
    total: str | None = None
    # Whether those count from the first step that it prints, and not from 0.
    relative: bool = False
    # The same from its input file, which follows `input_option`, unless that is `input_unsure`.
    input_option: str | None = None
    input_total: str | None = None
    input_unsure: str | None = None
    input_variable: str | None = None
    variable_option: str | None = None
    # Without such a line in its input it prints no steps, and the `advice` says what to do.
    input_needs: str | None = None
    advice: str = ""
