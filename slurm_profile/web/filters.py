"""The filters in a page's address. They are those of `profjob list` and `profjob cluster`."""

from pydantic import BaseModel, Field

from slurm_profile.model.choice import Choice
from slurm_profile.query.tables.filters import LISTS, choice_from

ALL_TIME = "all"
MOST_COMPARED = 200
_TIMES = ("since", "until", "month")
_WHEN = "a date such as 2025-03-01, or an age such as 12h, 7d or 4w"
_LIST = "several, with commas"


class Filters(BaseModel, extra="forbid"):
    since: str = Field("", description=f"Jobs that ran at or after this: {_WHEN}")
    until: str = Field("", description="Jobs that began before this. A date means its start")
    month: str = Field("", description="One whole month, as YYYY-MM, or `last`")
    user: str = Field("", description=f"Users: {_LIST}")
    account: str = Field("", description=f"Accounts: {_LIST}")
    partition: str = Field("", description=f"Partitions: {_LIST}")
    state: str = Field("", description="States, such as failed,timeout")
    node: str = Field("", description="Nodes, such as n[01-04]")
    program: str = Field("", description="The application that did the work, such as lmp")
    name: str = Field("", description="The job's name")

    @property
    def given(self) -> dict[str, str]:
        """The filters that have a value. A form sends its empty fields too."""
        return {
            name: text for name in Filters.model_fields if (text := getattr(self, name)).strip()
        }

    @property
    def has_period(self) -> bool:
        return any(name in self.given for name in _TIMES)

    def choice(self) -> Choice:
        given = {name: text.strip() for name, text in self.given.items()}
        times = {name: None if given.get(name) == ALL_TIME else given.get(name) for name in _TIMES}
        lists = {name: [given[name]] if name in given else None for name in LISTS}
        names = [self.name] if "name" in given else []
        return choice_from(times, lists, "")._replace(names=names)


class Listing(Filters):
    sort: str = Field("start", description="As `list --sort` takes it, such as waste")
    reverse: bool = Field(False, description="Turn the order round")
    limit: int = Field(50, ge=1, le=1000, description="How many jobs")
    q: str = Field("", max_length=200, description="A job's id, or a part of its name or program")


class Compared(BaseModel, extra="forbid"):
    job: list[str] = Field(
        [], max_length=MOST_COMPARED, description="A job's id: give it again for each"
    )
    name: str = Field("", description=f"The latest {MOST_COMPARED} runs of this name")
    user: str = Field("", description="With `name`: only this user's")
    by: str = Field("", description="As `compare --by` takes it, such as partition")
    baseline: str = Field("", description="The group whose speed-up is 1")
