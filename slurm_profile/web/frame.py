"""What the portal puts around a page: its bar, and links that keep the filters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

from slurm_profile.text.words import storable
from slurm_profile.web.viewer import Viewer

# The first part of the path of each kind of name that has a page of its own.
PAGES = {"job": "jobs", "account": "accounts", "user": "users", "node": "nodes"}
_NARROWING = ("partition", "program")


class Frame(NamedTuple):
    """`path` and `query` are the page's own. `actions` are further links, with their texts."""

    prefix: str
    viewer: Viewer | None
    is_site: bool
    path: str = "/"
    query: Mapping[str, str] = {}
    actions: Sequence[tuple[str, str]] = ()
    is_live: bool = False

    def url(self, path: str | None = None, **changes: str | None) -> str:
        """The address of `path`, or of this page, with this page's query and these `changes`."""
        query = {name: storable(text) for name, text in {**self.query, **changes}.items() if text}
        address = f"{self.prefix}{path or self.path}"
        return f"{address}?{urlencode(query)}" if query else address

    def bare(self, path: str, **query: str | None) -> str:
        return self._replace(query={}).url(path, **query)

    def link(self, kind: str, key: str) -> str | None:
        if kind == "job":
            return self.bare(path_of(kind, key))
        kept = {name: text for name, text in self.query.items() if name not in ("sort", "reverse")}
        frame = self._replace(query=kept | {"limit": "", "q": ""})
        if kind in PAGES:
            return frame.url(path_of(kind, key), **{kind: None})
        if kind == "state":
            return frame.url("/jobs", state=key, **self._named)
        return frame.url(**{kind: key}) if kind in _NARROWING and "," not in key else None

    @property
    def _named(self) -> dict[str, str]:
        """The filter that the page's path stands for."""
        _, first, *rest = self.path.split("/", 2)
        return {kind: unquote(rest[0]) for kind, page in PAGES.items() if page == first and rest}


def path_of(kind: str, key: str) -> str:
    return f"/{PAGES[kind]}/{quote(storable(key), '')}"
