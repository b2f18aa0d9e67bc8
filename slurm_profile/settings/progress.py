"""How a program shows its progress: a table `[progress.NAME]` of the settings."""

from typing import NamedTuple


class Pattern(NamedTuple):
    """How to read one program's progress.

    All texts but `unit`, `option` and `advice` are regular expressions.
    """

    step: str
    unit: str = "steps"
    # The pattern applies to a command that runs such a program, or a script that has such a text.
    program: str | None = None
    script: str | None = None
    # The program prints its steps only with this option, and only after a line like `begin`.
    option: str | None = None
    begin: str | None = None
    # Each match of this in the output adds to the whole run's number of steps.
    total: str | None = None
    # Whether that total counts from the first step that the program prints, and not from 0.
    relative: bool = False
    # The total can also be read from the input file, which follows `input_option` in the command,
    # unless that file matches `input_unsure`.
    input_option: str | None = None
    input_total: str | None = None
    input_unsure: str | None = None
    input_variable: str | None = None
    variable_option: str | None = None
    # Without a line like this in its input, the program prints no steps. `advice` then says what to
    # do.
    input_needs: str | None = None
    advice: str = ""
