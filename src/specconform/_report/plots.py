"""Plots of the evidence, as PNG."""

import io
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from specconform._checks.acceptance import judge_sample
from specconform._checks.statistics import Estimate
from specconform._evidence.probes import Acceptance, ColdStart, Ladder
from specconform._evidence.run import Arms, ServerRecord
from specconform._matrix.matrix import Case
from specconform._report.speeds import Field

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OURS, _THEIRS, _LIMIT, _AGAIN = "#0072b2", "#8a8a8a", "#d55e00", "#56b4e9"

# All the acceptance tests of a case show the same plot, and they run one after another.
_last_acceptance: dict[str, tuple[Acceptance, bytes]] = {}


def draw(case: Case, arms: Arms[Any, Any]) -> Iterator[tuple[str, bytes]]:
    evidence = arms.speculative.evidence
    if isinstance(evidence, ColdStart):
        yield "throughput by request number", _cold_start(arms)
    elif isinstance(evidence, Ladder):
        yield "memory over time", _memory(case, evidence, arms.baseline.evidence)
    elif isinstance(evidence, Acceptance):
        drawn, png = _last_acceptance.get(case.id, (None, b""))
        if drawn != evidence:
            _last_acceptance.clear()
            png = _acceptance(case, evidence, arms.server)
            _last_acceptance[case.id] = evidence, png
        if png:
            yield "acceptance by workload and position", png


def speedups(field: Field) -> bytes:
    """By concurrency on the workload with the longest ladder, and by k at each workload's lowest concurrency."""
    figure, (by_load, by_k) = _figure(2)
    workloads = [workload for workload, _ in field.loads]
    busiest = max(workloads, key=workloads.count)
    for each in field.contenders:
        ratios = {load[1]: field.speedups(load).get(each.name) for load in field.loads if load[0] == busiest}
        _series(by_load, each.name, ratios)
    for workload in dict.fromkeys(workloads):
        at_lowest = field.speedups(min(load for load in field.loads if load[0] == workload))
        for number, draft in enumerate(dict.fromkeys(each.case.draft_name for each in field.contenders)):
            ratios = {
                each.case.k: at_lowest.get(each.name) for each in field.contenders if each.case.draft_name == draft
            }
            _series(by_k, f"{draft}, {workload}", ratios, marker="os^Dv"[number % 5])
    by_load.set_xscale("log", base=2)
    for axes, label, ticks in (
        (by_load, f"concurrency, on {busiest}", {load[1] for load in field.loads if load[0] == busiest}),
        (by_k, "k", {each.case.k for each in field.contenders}),
    ):
        axes.axhline(1, color=_THEIRS, linestyle="--")
        axes.set_xticks(sorted(ticks), list(map(str, sorted(ticks))))
        axes.set(xlabel=label, ylabel="speed-up", ylim=(0, 1.1 * axes.get_ylim()[1]))
    figure.set_figheight(4)
    figure.subplots_adjust(top=0.72, bottom=0.13)
    return _png(figure, columns=2)


def _series(axes: "Axes", label: str, ratios: Mapping[int, Estimate | None], marker: str = "o") -> None:
    if known := {place: ratio for place, ratio in ratios.items() if ratio}:
        values = [ratio.value for ratio in known.values()]
        below = [max(0, ratio.value - ratio.low) for ratio in known.values()]
        above = [min(max(0, ratio.high - ratio.value), ratio.value) for ratio in known.values()]
        axes.errorbar(list(known), values, [below, above], marker=marker, markersize=4, capsize=3, label=label)


def _figure(panels: int = 1) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.4, 3), dpi=100)
    figure.subplots_adjust(left=0.09, right=0.98, top=0.9, bottom=0.17, wspace=0.25)
    every = [figure.add_subplot(1, panels, number + 1) for number in range(panels)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return figure, every


def _png(figure: "Figure", columns: int = 4) -> bytes:
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                fontsize=8,
                frameon=False,
                loc="lower right",
                bbox_to_anchor=(1, 0.98),
                ncols=columns,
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


def _acceptance(case: Case, evidence: Acceptance, server: ServerRecord) -> bytes:
    rows: dict[str, Any] = {}
    for sample in evidence.samples:
        if "length" in (
            figures := judge_sample(sample, case, random=server.prompt_sets[sample.workload].random).figures
        ):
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
