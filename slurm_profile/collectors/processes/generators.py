"""Keep which of a script's commands read a generator: a device such as /dev/zero."""

from slurm_profile.collectors.attribution import streams

_MOST_PROGRAMS = 200


class Generators:
    """What command lines have shown, and what follows for commands that no sample saw."""

    def __init__(self) -> None:
        self.loop = streams.GeneratorLoop()
        # Whether such a command may have run at either end of the latest sample's span.
        self._may_have_run = False
        # By a program's name, whether its latest command line named one.
        self._by_program: dict[str, bool] = {}
        # What unseen commands have read since a sample last saw a known command.
        self._unseen_read_bytes = 0.0
        self._sees_command = False

    def knows(self, program: str) -> bool:
        return program in self._by_program

    def named_by(self, program: str, words: list[str]) -> bool:
        """A process that is just starting or ending has no words. Its last namesake tells."""
        if len(self._by_program) > _MOST_PROGRAMS:
            self._by_program.clear()
        if words:
            self._by_program[program] = streams.names_generator(words)
        return self._by_program.get(program, False)

    def add_sample(
        self, new: list[bool], live: list[bool], has_new_shell: bool, has_known_command: bool
    ) -> None:
        """The lists say which of its `new` and `live` commands name a generator."""
        before = self.loop
        self.loop = streams.with_sample(before, new, live, has_new_shell)
        self._may_have_run = bool(before.commands or self.loop.commands)
        self._sees_command = has_known_command

    def doubted_bytes(self, unseen_read_bytes: float) -> float:
        """Add what unseen commands read in this sample. Return how much of their reads is in doubt.

        That includes those of earlier samples, if the first command to be seen reads a generator.
        """
        read_bytes = self._unseen_read_bytes + unseen_read_bytes
        self._unseen_read_bytes = 0.0
        if self._may_have_run:
            return read_bytes
        if not self._sees_command:
            self._unseen_read_bytes = read_bytes
        return 0.0
