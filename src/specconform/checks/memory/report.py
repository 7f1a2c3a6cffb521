"""Memory over time, and a suggested ceiling."""

import math
from collections.abc import Iterator, Sequence

from specconform._base.wording import size
from specconform._evidence.run import Arms
from specconform._evidence.verdict import Result
from specconform._matrix.matrix import Case
from specconform.checks._shared import plotting
from specconform.checks._shared.reporting import Attachment, CheckReport, Trend, number
from specconform.checks._shared.suggestions import ROOM
from specconform.checks.memory.evidence import Ladder
from specconform.checks.memory.settings import MemorySettings


def _draw(case: Case, ladder: Ladder, baseline: Ladder | None) -> bytes:
    figure, (axes,) = plotting.new_figure()
    unit, scale = ("GiB", 2**30) if max(used for _, used in ladder.timeline) > 2**33 else ("MiB", 2**20)
    series = (ladder, "speculative", plotting.SPECULATIVE_COLOUR), (baseline, "baseline", plotting.BASELINE_COLOUR)
    for evidence, label, colour in series:
        if evidence:
            times, values = [at for at, _ in evidence.timeline], [used / scale for _, used in evidence.timeline]
            axes.plot(times, values, color=colour, label=label)
    spans = [
        (rung, min(reply.started for reply in replies), max(reply.started + reply.seconds for reply in replies))
        for rung in ladder.rungs
        if (replies := rung.traffic.replies)
    ]
    for rung, start, end in spans:
        colour = plotting.LIMIT_COLOUR if rung.tainted else plotting.SPECULATIVE_COLOUR
        axes.axvspan(start, end, color=colour, alpha=0.12, linewidth=0)
    if spans:
        steps = ", ".join(f"{rung.traffic.concurrency}{' (tainted)' if rung.tainted else ''}" for rung, _, _ in spans)
        axes.set_title(f"shaded: concurrency {steps}", fontsize=9, loc="left")
    if ceiling := case.settings(MemorySettings).max_peak:
        axes.axhline(ceiling / scale, color=plotting.LIMIT_COLOUR, linestyle="--", label="ceiling")
    axes.set(xlabel="seconds since launch", ylabel=f"{unit} ({ladder.source})", ylim=(0, axes.get_ylim()[1]))
    return plotting.as_png(figure)


def _plot(case: Case, arms: Arms[Ladder, Ladder]) -> Attachment | None:
    ladder = arms.speculative.evidence
    return plotting.attached("memory over time", _draw(case, ladder, arms.baseline.evidence)) if ladder else None


def _headline(results: Sequence[Result]) -> str:
    peak, safe = number(results[0], "peak_bytes"), number(results[0], "highest_safe_concurrency")
    return "" if peak is None else f"{size(peak)}, safe at {safe or 'none'}"


def _suggest(results: Sequence[Result]) -> Iterator[str]:
    if results[0].verdict == "pass" and (peak := number(results[0], "peak_bytes")):
        peak = max(peak, number(results[0], "pressure_peak_bytes") or 0)
        ceiling, old = math.ceil(peak * (1 + ROOM) / 2**20), number(results[0], "max_peak_bytes")
        if old is None or ceiling * 2**20 < old:
            yield f'max_peak = "{ceiling} MiB"'


REPORT = CheckReport(
    headline=_headline,
    plot=_plot,
    trends={"peak_bytes": Trend("peak memory", "MiB", "lower", 2**-20)},
    suggest=_suggest,
)
