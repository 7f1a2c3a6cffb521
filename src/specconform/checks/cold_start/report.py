"""Throughput by request number, and a suggested floor."""

from collections.abc import Iterator, Sequence

from specconform._evidence.run import Arms
from specconform._evidence.verdict import Result
from specconform.checks._shared import plotting
from specconform.checks._shared.reporting import Attachment, CheckReport, Trend, value_range
from specconform.checks._shared.suggestions import floor_under
from specconform.checks.cold_start.evidence import ColdStart


def _plot(_: object, arms: Arms[ColdStart, ColdStart]) -> Attachment | None:
    if not arms.speculative.evidence:
        return None
    figure, (axes,) = plotting.new_figure()
    series = (
        (arms.speculative, "speculative", plotting.SPECULATIVE_COLOUR),
        (arms.second_boot, "second boot", plotting.SECOND_BOOT_COLOUR),
        (arms.baseline, "baseline", plotting.BASELINE_COLOUR),
    )
    for recording, label, colour in series:
        if recording and (evidence := recording.evidence):
            rates = [reply.count / reply.seconds for wave in (evidence.cold, *evidence.warm) for reply in wave.replies]
            axes.plot(range(1, len(rates) + 1), rates, "o-", color=colour, label=label, markersize=4)
            if recording is arms.speculative:
                end = len(evidence.cold.replies) + 0.5
                axes.axvspan(0.5, end, color=colour, alpha=0.08, linewidth=0, label="cold")
    axes.set(xlabel="request after boot", ylabel="tokens/s", ylim=(0, axes.get_ylim()[1]))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return plotting.attached("throughput by request number", plotting.as_png(figure))


def _suggest(results: Sequence[Result]) -> Iterator[str]:
    # Five requests on one boot need more room than other metrics.
    if floor := floor_under(results[0], "ratio", "min_ratio", room=0.25, highest=1):
        yield f"min_ratio = {floor}"


REPORT = CheckReport(
    headline=lambda results: value_range(results[:1], "ratio", "x"),
    plot=_plot,
    trends={
        "ratio": Trend("cold over warm throughput", "x"),
        "warm_tokens_per_s": Trend("warm throughput", "tokens/s"),
    },
    suggest=_suggest,
)
