"""How results and servers are named and compared in every report."""

from collections.abc import Iterable

from specconform._base.wording import size
from specconform._evidence.run import Hardware, ServerRecord
from specconform._evidence.verdict import Figure, Result

WORST_FIRST = ("fail", "error", "inconclusive", "known", "warn", "pass", "unsupported", "skipped")


def load_text(workload: str, concurrency: int) -> str:
    return workload + (f" at {concurrency}" if concurrency > 1 else "")


def workload_of(result: Result) -> str:
    return load_text(result.workload or "", result.concurrency or 1)


def name_of(result: Result) -> str:
    return f"{result.check}: {workload_of(result)}" if result.workload else result.check


def status_of(result: Result) -> str:
    if result.excused:
        return "known"
    return "warn" if result.level == "warn" and result.troubled else result.verdict


def worst_status(results: Iterable[Result]) -> str:
    return min(map(status_of, results), key=WORST_FIRST.index)


def by_cause(results: Iterable[Result]) -> dict[tuple[str, str], list[Result]]:
    """By status and summary, so that a cause is told once, however many tests it reached."""
    causes: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        known = f" (known issue: {result.known_issue})" if result.excused else ""
        stale = "stale", f"passes now; remove the known issue: {result.known_issue}"
        causes.setdefault(stale if result.stale else (status_of(result), result.summary + known), []).append(result)
    return causes


def figure_label(name: str) -> str:
    return name.removesuffix("_bytes").replace("_per_s", "/s").replace("_", " ")


def figure_text(name: str, value: Figure) -> str:
    if isinstance(value, list):
        return (" to " if name.endswith("_interval") else ", ").join(figure_text(name, item) for item in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and name.endswith("_bytes"):
        return size(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,g}" if isinstance(value, float) else str(value)


def hardware_text(hardware: Hardware) -> str:
    gpus = "".join(f"{gpu.name}, " for gpu in hardware.gpus) + (f"driver {hardware.driver}; " if hardware.gpus else "")
    return f"{gpus}{hardware.cpu}, {hardware.cores} cores, {size(hardware.memory)}"


def prompt_sets(servers: Iterable[ServerRecord]) -> dict[str, str]:
    return {name: found.label for server in servers for name, found in server.prompt_sets.items()}


def differences(server: ServerRecord, baseline: ServerRecord | None) -> list[str]:
    """The effective settings in which the two arms differ. KV capacity is the memory check's to judge."""
    if not server.settings or not baseline or not baseline.settings:
        return []
    ours, theirs = (
        settings.model_dump(exclude={"other", "kv_tokens"}) | settings.other
        for settings in (server.settings, baseline.settings)
    )
    pairs = {key: (ours.get(key, "the default"), theirs.get(key, "the default")) for key in ours | theirs}
    return [f"{key} is {own} against {other}" for key, (own, other) in pairs.items() if own != other]
