"""Whether speculation pays, in one sentence for each case."""

from collections.abc import Iterator

from specconform._base.wording import listed
from specconform.checks._shared.reporting import FinishedRun, Payoff, estimate, load_text, value_range
from specconform.checks.speedup.ranking import DraftResults, Load, draft_groups


def answers(run: FinishedRun) -> Iterator[Payoff]:
    """Cases with the same answer share it. Those that pay come first."""
    cases: dict[tuple[str, str], list[str]] = {}
    for draft in (draft for group in draft_groups(run) for draft in group.drafts):
        cases.setdefault(_answer(draft), []).append(draft.case.id)
    order = ["yes", "in part", "not clearly", "no", "not measured"]
    return (Payoff(*key, cases[key]) for key in sorted(cases, key=lambda key: order.index(key[0])))


def _answer(draft: DraftResults) -> tuple[str, str]:
    ratios = {load: ratio for load, result in draft.speeds.items() if (ratio := estimate(result, "speedup"))}
    if not ratios:
        return "not measured", _why_not(draft)
    gains = [load for load, ratio in ratios.items() if ratio.low > 1]
    losses = [load for load, ratio in ratios.items() if ratio.high < 1]

    def speed(loads: list[Load], of: str = " the baseline's speed") -> str:
        values = value_range([draft.speeds[load] for load in loads], "speedup", "x")
        return f"{values}{of} on {listed([load_text(*load) for load in loads])}"

    if len(losses) == len(ratios):
        return "no", f"speculation is slower, at {speed(losses)}"
    if not gains:
        return "no" if losses else "not clearly", speed(list(ratios))
    others = [load for load in ratios if load not in gains]
    text = speed(gains) + (f", and {speed(others, '')}" if others else "")
    tried = (each.test.load for each in draft.results if each.check == "speedup" and each.workload)
    if untimed := [load_text(*load) for load in dict.fromkeys(tried) if load not in ratios]:
        text += f"; not measured on {listed(untimed)}"
    if unsafe := dict.fromkeys(result.check for result in draft.objections):
        text += f"; but it does not pass {', '.join(unsafe)}"
    return "in part" if others or untimed else "yes", text


def _why_not(draft: DraftResults) -> str:
    own = next((result for result in draft.results if result.check == "speedup"), None)
    why = "speedup was not run" if own is None or own.level == "off" else own.summary
    lengths = value_range(list(draft.measured("acceptance", "length").values()), "length")
    return why + (f"; an accept length of {lengths} does not show a gain by itself" if lengths else "")
