"""Safe defaults for a GPU that shares the host's memory, where an engine's own would take nearly the whole machine."""

from collections.abc import Callable
from dataclasses import replace

import psutil

from specconform._base.wording import size
from specconform.engines.engine import Engine, Refusal

DEFAULT_SHARE = 0.8
_FLOOR_SHARE = 1 / 32  # 3.8 GiB on a DGX Spark, whose operators set 3.5 to 4


def with_safe_defaults(engine: Engine, say: Callable[[str], None]) -> Engine:
    """What the matrix sets is kept."""
    total, deployment = psutil.virtual_memory().total, engine.deployment
    floors, floor = deployment.watchdog, round(total * _FLOOR_SHARE)
    if "min_free_host" not in floors.model_fields_set and floor > floors.min_free_host:
        deployment = replace(deployment, watchdog=floors.model_copy(update={"min_free_host": floor}))
        say(f"the GPU shares the host's memory, so watchdog.min_free_host defaults to {size(floor)}")
    if deployment.memory_share is None and _heeds_a_share(engine):
        deployment, budget = replace(deployment, memory_share=DEFAULT_SHARE), total * DEFAULT_SHARE
        say(
            f"the GPU shares the host's memory and the matrix sets no memory_share, so both arms run with "
            f"{DEFAULT_SHARE}, which is {size(budget)} ({budget / 1e9:.1f} GB); set the share that you deploy"
        )
    return type(engine)(deployment)


def _heeds_a_share(engine: Engine) -> bool:
    """Not if the engine has no such setting, or if the user has given its own flag for it."""
    if engine.given(*engine._key_flags.get("memory_share", ())):
        return False
    shared = type(engine)(replace(engine.deployment, memory_share=DEFAULT_SHARE))
    try:
        shared.check()
    except Refusal:
        return False
    return (shared.flags("", ""), shared.environment()) != (engine.flags("", ""), engine.environment())
