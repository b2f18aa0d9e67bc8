"""profjob, on a Python that was built for SQLite 3.26 without its optional parts."""

import functools
import sqlite3
import sys

from slurm_profile.cli import main


class Connection(sqlite3.Connection):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        self.set_authorizer(lambda _, *names: int(any("json" in (n or "") for n in names)))

    def __getattribute__(self, name):
        if name in ("serialize", "deserialize"):
            raise AttributeError(name)
        return super().__getattribute__(name)


sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)
sys.exit(main())
