"""Accept length by workload and draft position, and suggested floors."""

from typing import Any

from specconform._evidence.run import Arms, ServerRecord
from specconform._matrix.matrix import Case
from specconform.checks._shared.plotting import as_png, attached, new_figure
from specconform.checks._shared.reporting import Attachment, CheckReport, Trend, value_range
from specconform.checks._shared.suggestions import floors_by_workload
from specconform.checks.acceptance import tables
from specconform.checks.acceptance.evidence import Acceptance
from specconform.checks.acceptance.judge import judge_sample

# All the acceptance tests of a case show the same plot, and they run one after another.
_last_acceptance: dict[str, tuple[Acceptance, bytes]] = {}


def _draw(case: Case, evidence: Acceptance, server: ServerRecord) -> bytes:
    rows: dict[str, Any] = {}
    for sample in evidence.samples:
        metrics = judge_sample(sample, case, random=server.prompt_sets[sample.workload].random).metrics
        if "length" in metrics:
            rows[sample.workload + (f"\nat {sample.concurrency}" if sample.concurrency > 1 else "")] = metrics
    if not rows:
        return b""
    by_position = {name: metrics["per_position"] for name, metrics in rows.items() if metrics["per_position"]}
    figure, (lengths, *rest) = new_figure(2 if by_position else 1)
    for place, metrics in enumerate(rows.values()):
        length, (low, high) = metrics["length"], metrics["length_interval"]
        margins = [[max(length - low, 0)], [max(high - length, 0)]]
        lengths.bar(place, length, 0.6, color=f"C{place}", yerr=margins, capsize=4)
    if floors := {place: metrics["min_length"] for place, metrics in enumerate(rows.values()) if metrics["min_length"]}:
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
    return as_png(figure)


def _plot(case: Case, arms: Arms[Acceptance, Any]) -> Attachment | None:
    drawn, png = _last_acceptance.get(case.id, (None, b""))
    if (evidence := arms.speculative.evidence) and drawn != evidence:
        _last_acceptance.clear()
        png = _draw(case, evidence, arms.server)
        _last_acceptance[case.id] = evidence, png
    return attached("acceptance by workload and position", png) if evidence and png else None


REPORT = CheckReport(
    headline=lambda results: value_range(results, "length"),
    plot=_plot,
    trends={"length": Trend("accept length", "tokens")},
    tables=tables.lengths,
    by_workload="length",
    suggest=lambda results: floors_by_workload(results, "length", "min_length"),
)
