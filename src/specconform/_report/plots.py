"""Plots of the evidence, as PNG."""

import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from specconform._checks.acceptance import judge_sample
from specconform._evidence.probes import Acceptance, ColdStart, Ladder
from specconform._evidence.run import Arms
from specconform._matrix.matrix import Case

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OURS, _THEIRS, _LIMIT, _AGAIN = "#0072b2", "#8a8a8a", "#d55e00", "#56b4e9"

# All the acceptance tests of a case show the same plot, and they run one after another.
_last_acceptance: dict[tuple[str, Acceptance], bytes] = {}


def draw(case: Case, arms: Arms[Any, Any]) -> Iterator[tuple[str, bytes]]:
    evidence = arms.speculative.evidence
    if isinstance(evidence, ColdStart):
        yield "throughput by request number", _cold_start(arms)
    elif isinstance(evidence, Ladder):
        yield "memory over time", _memory(case, evidence, arms.baseline.evidence)
    elif isinstance(evidence, Acceptance):
        if (png := _last_acceptance.get((case.id, evidence))) is None:
            _last_acceptance.clear()
            png = _last_acceptance[case.id, evidence] = _acceptance(case, evidence)
        if png:
            yield "acceptance by workload and position", png


def _figure(panels: int = 1) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.4, 3), dpi=100)
    figure.subplots_adjust(left=0.09, right=0.98, top=0.9, bottom=0.17, wspace=0.25)
    every = [figure.add_subplot(1, panels, number + 1) for number in range(panels)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, every


def _png(figure: "Figure") -> bytes:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                fontsize=8,
                frameon=False,
                loc="lower right",
                bbox_to_anchor=(1, 0.98),
                ncols=4,
                borderpad=0,
                columnspacing=1,
            )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _cold_start(arms: Arms[ColdStart, ColdStart]) -> bytes:
    figure, (axes,) = _figure()
    series = (
        (arms.speculative, "speculative", _OURS),
        (arms.second_boot, "second boot", _AGAIN),
        (arms.baseline, "baseline", _THEIRS),
    )
    for recording, label, colour in series:
        if recording and (evidence := recording.evidence):
            rates = [reply.count / reply.seconds for wave in (evidence.cold, *evidence.warm) for reply in wave.replies]
            axes.plot(range(1, len(rates) + 1), rates, "o-", color=colour, label=label, markersize=4)
            if recording is arms.speculative:
                axes.axvspan(0.5, len(evidence.cold.replies) + 0.5, color=_OURS, alpha=0.08, linewidth=0, label="cold")
    axes.set(xlabel="request after boot", ylabel="tokens/s", ylim=(0, axes.get_ylim()[1]))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _png(figure)


def _acceptance(case: Case, evidence: Acceptance) -> bytes:
    rows: dict[str, Any] = {}
    for sample in evidence.samples:
        if "length" in (figures := judge_sample(sample, case).figures):
            rows[sample.workload + (f"\nat {sample.concurrency}" if sample.concurrency > 1 else "")] = figures
    if not rows:
        return b""
    by_position = {name: figures["per_position"] for name, figures in rows.items() if figures["per_position"]}
    figure, (lengths, *rest) = _figure(2 if by_position else 1)
    for place, figures in enumerate(rows.values()):
        length, (low, high) = figures["length"], figures["length_interval"]
        lengths.bar(
            place, length, 0.6, color=f"C{place}", yerr=[[max(length - low, 0)], [max(high - length, 0)]], capsize=4
        )
    if floors := {place: figures["min_length"] for place, figures in enumerate(rows.values()) if figures["min_length"]}:
        starts, ends = [place - 0.4 for place in floors], [place + 0.4 for place in floors]
        lengths.hlines(list(floors.values()), starts, ends, color="black", linestyle="--", label="floor")
    lengths.set_xticks(range(len(rows)), list(rows))
    lengths.set(ylabel="accept length", ylim=(0, max(case.k + 1.1, lengths.get_ylim()[1])))
    for axes in rest:
        for place, name in enumerate(rows):
            if shares := by_position.get(name):
                axes.plot(range(1, len(shares) + 1), shares, "o-", color=f"C{place}", markersize=4)
        axes.set(xlabel="position in the draft", ylabel="share of steps accepted", ylim=(0, 1.03))
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return _png(figure)


def _memory(case: Case, ladder: Ladder, baseline: Ladder | None) -> bytes:
    figure, (axes,) = _figure()
    unit, scale = ("GiB", 2**30) if max(used for _, used in ladder.timeline) > 2**33 else ("MiB", 2**20)
    for evidence, label, colour in (ladder, "speculative", _OURS), (baseline, "baseline", _THEIRS):
        if evidence:
            axes.plot(
                [at for at, _ in evidence.timeline],
                [used / scale for _, used in evidence.timeline],
                color=colour,
                label=label,
            )
    spans = [
        (rung, min(reply.started for reply in replies), max(reply.started + reply.seconds for reply in replies))
        for rung in ladder.rungs
        if (replies := rung.traffic.replies)
    ]
    for rung, start, end in spans:
        axes.axvspan(start, end, color=_LIMIT if rung.tainted else _OURS, alpha=0.12, linewidth=0)
    if spans:
        steps = ", ".join(f"{rung.traffic.concurrency}{' (tainted)' if rung.tainted else ''}" for rung, _, _ in spans)
        axes.set_title(f"shaded: concurrency {steps}", fontsize=9, loc="left")
    if ceiling := case.checks.memory.max_peak:
        axes.axhline(ceiling / scale, color=_LIMIT, linestyle="--", label="ceiling")
    axes.set(xlabel="seconds since launch", ylabel=f"{unit} ({ladder.source})", ylim=(0, axes.get_ylim()[1]))
    return _png(figure)
