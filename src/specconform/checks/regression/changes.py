"""What differs between two runs of a case, other than their results."""

import re
from pathlib import PurePath

from specconform.checks._shared.comparison import CaseInRun

# They differ from boot to boot.
_PASSING_FLAGS = ("--port", "--host")


def between(old: CaseInRun, new: CaseInRun) -> list[str]:
    then, now = _facts(old), _facts(new)
    changed = [f"{key}: {then[key]} -> {now[key]}" for key in now if then[key] and now[key] and then[key] != now[key]]
    for title, of in ("flags", _flags), ("environment", _environment):
        before, after = of(old), of(new)
        edits = [f"removed {each}" for each in before if each not in after]
        edits += [f"added {each}" for each in after if each not in before]
        if edits and old.server.boots and new.server.boots:
            changed.append(f"{title}: {', '.join(edits)}")
    sets = old.server.prompt_sets
    if other := [
        name for name, found in new.server.prompt_sets.items() if sets.get(name, found).digest != found.digest
    ]:
        changed.append(f"prompts: {', '.join(other)}")
    return changed


def _facts(side: CaseInRun) -> dict[str, str | None]:
    engine, boots, settings = side.case.engine, side.server.boots, side.server.settings
    return {
        "image": (boots[0].image if boots else None) or engine.image,
        "engine": engine.install or engine.url or ("an image" if engine.image else " ".join(engine.command or ())),
        "version": settings.version if settings else None,
        "model": "@".join(filter(None, (side.case.model.path, side.case.model.revision))),
        "drafter": "@".join(filter(None, (side.case.draft.model, side.case.draft.revision))),
        "driver": side.hardware.driver,
        "hardware": ", ".join(side.machine),
        "profile": side.matrix.file.profile,
        "samples": f"cut by --budget in {', '.join(sorted(side.server.shares))}" if side.server.shares else "full",
        "seed": str(side.matrix.file.seed),
    }


def _flags(side: CaseInRun) -> list[str]:
    """Each with its values. Folders differ from runner to runner, so a file goes by its name."""
    flags: list[list[str]] = []
    for word in side.server.boots[0].command if side.server.boots else ():
        if re.match(r"--?[a-zA-Z]", word):
            flags.append([word])
        elif flags:
            flags[-1].append(PurePath(word).name if word.startswith("/") else word)
    return [" ".join(flag) for flag in flags if flag[0] not in _PASSING_FLAGS]


def _environment(side: CaseInRun) -> list[str]:
    case = side.case
    return [f"{name}={value}" for name, value in (case.engine.env | case.model.env | case.draft.env).items()]
