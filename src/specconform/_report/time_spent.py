"""Where a run's time went."""

from specconform.checks._shared.reporting import FinishedRun


def line(run: FinishedRun) -> str | None:
    boots = [boot for server in run.servers for boot in server.boots]
    if not run.manifest.seconds or not boots or any(boot.serving is None for boot in boots):
        return None
    wall, booting = run.manifest.seconds, sum(boot.seconds or 0 for boot in boots)
    serving = sum(boot.serving or 0 for boot in boots)
    parts = f"{booting:,.0f} s booting, {serving:,.0f} s serving"
    if (idle := wall - booting - serving) >= 0:  # servers on several GPUs overlap
        parts += f", {idle:,.0f} s ({idle / wall:.1%}) neither"
    checks: dict[str, float] = {}
    for server in run.servers:
        for check, seconds in server.seconds.items():
            checks[check] = checks.get(check, 0) + seconds
    longest = ", ".join(f"{check} {checks[check]:,.0f} s" for check in sorted(checks, key=lambda name: -checks[name]))
    return f"time: {wall:,.0f} s: {parts}" + (f". By check: {longest}" if longest else "")


def cut_samples(run: FinishedRun) -> str | None:
    """The checks that a budget gave fewer samples than their profile has."""
    cut = {check for server in run.servers for check in server.shares}
    if not (names := [check for check in run.verdict.selection.checks if check in cut]):
        return None
    return f"the {run.matrix.file.profile} profile's full samples, which --budget cut: {', '.join(names)}"
