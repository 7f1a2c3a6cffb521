"""One verdict speaks for one version of each engine, however many commands and machines gathered its evidence."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from specconform._evidence.run import ServerRecord
from specconform._matrix.matrix import Case

# With these, a model's table can point the same command at another installation on purpose.
_PICKS_A_BUILD = ("PATH", "PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Conflict:
    """Two servers that were started in the same way, yet ran different builds."""

    what: str
    first: ServerRecord
    first_value: str
    second: ServerRecord
    second_value: str

    def __str__(self) -> str:
        return f"{self.first.id} ran on {self.what} {self.first_value}, and {self.second.id} on {self.second_value}"


def conflicts(cases: Mapping[str, Case], servers: Sequence[ServerRecord]) -> Iterator[Conflict]:
    engines: dict[str | None, Hashable] = {}
    for server in servers:
        if case := cases.get(server.id):
            engines[server.id] = _engine_of(case)
            engines[server.baseline] = case.engine.baseline_url or _engine_of(case)
    seen: dict[Hashable, tuple[ServerRecord, str]] = {}
    for server in servers:
        for what, value in _builds(server):
            first, first_value = seen.setdefault((engines.get(server.id, server.id), what), (server, value))
            if value != first_value:
                yield Conflict(what, first, first_value, server, value)


def _engine_of(case: Case) -> Hashable:
    """By how it starts and not by its name, since two tables often differ only in their arguments."""
    engine = case.engine
    env = engine.env | {name: value for name, value in case.model.env.items() if name in _PICKS_A_BUILD}
    return engine.url or (engine.image, engine.install, tuple(engine.command or ()), frozenset(env.items()))


def _builds(server: ServerRecord) -> Iterator[tuple[str, str]]:
    if server.settings:
        yield "version", server.settings.version
    for boot in server.boots:
        if boot.image:
            # A loaded image is pinned by its id and a pulled one by its digest, and the two never match.
            yield "image digest" if "@" in boot.image else "image id", boot.image.rpartition("@")[2]
