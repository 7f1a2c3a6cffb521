"""Detects timings that were taken while something else took the GPU or the cores, or while the run was suspended."""

from dataclasses import replace
from typing import Any

from specconform._evidence.run import CpuUse, Recording
from specconform._evidence.verdict import Metric, Metrics
from specconform._matrix.checks import CheckDefinition
from specconform.checks._shared.judgement import Judgement, warning

# The metric that marks a result whose timings mean nothing: "gpu", "gpu_error", "suspended" or "cpu".
CONTENTION = "contention"

_HARMLESS_SHARE = 0.15  # of the wall time
_HARMLESS_SECONDS = 0.1  # the kernel counts CPU time in hundredths of a second, so less than this is noise


def lost_seconds(cpu: CpuUse) -> float:
    """The time that other work took from the server and the client.

    Threads also wait for each other, and for an idle core to wake. So waiting counts only in so far as the cores
    that we did not use were taken, and never for more than other processes got.
    """
    foreign = max(cpu.foreign, 0)
    taken = foreign / (foreign + max(cpu.idle, 0)) if foreign else 0
    return min(cpu.waited * taken, foreign) + cpu.stolen


def is_contended(cpu: CpuUse) -> bool:
    return lost_seconds(cpu) > max(_HARMLESS_SHARE * cpu.seconds, _HARMLESS_SECONDS)


def disturbed_timings(*recordings: Recording[Any], load: str | None = None) -> Judgement | None:
    """Why the timings of this load cannot be trusted, if so; by default, those of any load."""
    seen = [each for one in recordings for name, each in one.interference.items() if load in (None, name)]
    pids = {pid for each in seen for pid in each.foreign_gpu_pids}
    pids |= {pid for one in recordings for pid in one.foreign_pids}
    if foreign_pids := ", ".join(sorted(pids)):
        cause = f"another process was on the GPU ({foreign_pids})"
        return _untrusted("gpu", cause, "free the GPU", strangers=foreign_pids)  # the key is a stored one
    if error := next((each.gpu_error for each in seen if each.gpu_error), None):
        return _untrusted("gpu_error", f"the GPU could not be watched ({error})", "fix that")
    if seconds := max((each.suspended for each in seen), default=0):
        cause = f"the run was suspended for {seconds:.0f} s"
        return _untrusted("suspended", cause, "let it run without a pause", suspended_s=round(seconds, 1))
    if contended := [each.cpu for each in seen if is_contended(each.cpu)]:
        return _busy_host(max(contended, key=lambda cpu: lost_seconds(cpu) / cpu.seconds))
    return None


def contention_metrics(*recordings: Recording[Any]) -> Metrics:
    """For a result whose verdict stands, but whose speeds must not be advised on."""
    return judgement.metrics if (judgement := disturbed_timings(*recordings)) else {}


def through_a_port_forward(judgement: Judgement, check: CheckDefinition) -> Judgement:
    """A tunnel's delays are in every timing, so what rests on clocks alone only warns. A crash still gates."""
    red = [finding.code for finding in judgement.findings if finding.is_red]
    by_clocks = bool(check.clock_codes) and set(red or check.codes) <= set(check.clock_codes)
    if not by_clocks or judgement.verdict not in ("pass", "fail", "inconclusive"):
        return judgement
    return replace(
        judgement, advisory=True, summary=f"{judgement.summary}; timed through a port-forward, so it only warns"
    )


def after_a_slow_boot(second: Judgement, first_ratio: Metric) -> Judgement:
    """The second boot decides the verdict, and the first boot's ratio is reported with it."""
    second = replace(second, metrics=second.metrics | {"first_boot_ratio": first_ratio})
    if second.verdict == "pass":
        slow = warning("slow_first_boot", f"the first boot was slow ({first_ratio}x), but a second was not")
        return replace(second, warnings=(*second.warnings, slow))
    return replace(second, summary=f"{second.summary}; this is a second boot, and the first gave {first_ratio}x")


def _busy_host(cpu: CpuUse) -> Judgement:
    foreign, stolen = max(cpu.foreign, 0) / cpu.seconds, cpu.stolen / cpu.seconds
    if 2 * cpu.stolen > lost_seconds(cpu):
        cause = f"the hypervisor gave {stolen:.0%} of the server's CPU time to other machines"
        remedy = "use a machine with dedicated cores"
    else:
        names = f" ({', '.join(cpu.processes)})" if cpu.processes else ""
        cause = f"other processes{names} took {foreign:.1f} of {cpu.cores:g} cores while the server waited for one"
        remedy = "stop that work or move it to other cores"
    return _untrusted("cpu", cause, remedy, foreign_cores=round(foreign, 2), stolen_share=round(stolen, 3))


def _untrusted(kind: str, cause: str, remedy: str, **metrics: float | str) -> Judgement:
    summary = f"{cause}, so these timings mean nothing; {remedy}, and use --resume to take them again"
    return Judgement("inconclusive", summary, {CONTENTION: kind, **metrics})
