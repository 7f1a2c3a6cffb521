"""The CPU quota that a process runs under, in either version of cgroups."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Quota:
    cores: float
    folder: Path

    def used_seconds(self) -> float:
        """By all the processes under it."""
        if (self.folder / "cpu.max").exists():
            counts = dict(line.split() for line in (self.folder / "cpu.stat").read_text().splitlines())
            return int(counts["usage_usec"]) / 1e6
        accounts = CGROUPS / "cpuacct" / self.folder.relative_to(CGROUPS / "cpu")
        return int((accounts / "cpuacct.usage").read_text()) / 1e9

    def covers(self, pid: int) -> bool:
        return self.folder in _folders(pid)


def tightest_quota(pid: int) -> Quota | None:
    quotas = [Quota(cores, folder) for folder in _folders(pid) if (cores := _cores(folder))]
    # Of equal ones the outermost, which more processes share.
    return min(reversed(quotas), key=lambda quota: quota.cores, default=None)


def _folders(pid: int) -> Iterator[Path]:
    """Its cgroup and each one above. In a container, some of the inner ones may not be mounted."""
    try:
        lines = (PROC / str(pid) / "cgroup").read_text().splitlines()
    except OSError:
        return
    paths = {kind: path for _, kinds, path in (line.split(":", 2) for line in lines) for kind in kinds.split(",")}
    root, own = (CGROUPS / "cpu", Path(paths["cpu"])) if "cpu" in paths else (CGROUPS, Path(paths.get("", "/")))
    if ".." not in own.parts:  # or it lies outside our namespace
        yield from (root / path.relative_to("/") for path in (own, *own.parents))


def _cores(folder: Path) -> float | None:
    with contextlib.suppress(OSError, ValueError):  # "max" is no number, and no limit
        quota, period = (folder / "cpu.max").read_text().split()
        return int(quota) / int(period)
    with contextlib.suppress(OSError, ValueError):
        microseconds = int((folder / "cpu.cfs_quota_us").read_text())
        return microseconds / int((folder / "cpu.cfs_period_us").read_text()) if microseconds > 0 else None
    return None
