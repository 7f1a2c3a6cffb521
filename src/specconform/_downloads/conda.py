"""Installs a program from conda-forge into the cache."""

import asyncio
import re
from pathlib import Path

from specconform._base.errors import SetupError
from specconform._base.folders import Progress, cache, wait_for_lock

# rattler waits for ever on a network that drops packets.
_INDEX_SECONDS = 120
_DOWNLOAD_SECONDS = 1800


def prefix_of(spec: str) -> Path:
    return cache("programs", re.sub(r"[^\w.]+", "-", spec).strip("-"))


def install(spec: str, progress: Progress) -> Path:
    """Return the folder that holds `bin/` for a conda match spec, such as `nodejs 22.*`."""
    prefix = prefix_of(spec)
    # Packages have their prefix written into them, so they cannot be built aside and moved into place.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    with wait_for_lock(prefix.with_name(f"{prefix.name}.lock"), spec, progress):
        try:
            if not complete.exists():
                progress(f"installing {spec} from conda-forge")
                asyncio.run(_solve_and_install(spec, prefix))
                complete.touch()
        except Exception as error:  # rattler's errors share no base class
            cause = "it did not answer in time; check the network" if isinstance(error, TimeoutError) else error
            raise SetupError(f"could not install {spec} from conda-forge: {cause}") from error
    return prefix


async def _solve_and_install(spec: str, prefix: Path) -> None:
    import rattler

    async with asyncio.timeout(_INDEX_SECONDS):
        gateway, host = rattler.Gateway(cache_dir=cache("conda", "index")), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=host)
    async with asyncio.timeout(_DOWNLOAD_SECONDS):
        await rattler.install(records, target_prefix=prefix, cache_dir=cache("conda", "packages"), show_progress=False)
