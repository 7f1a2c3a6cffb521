"""The decision, as a panel beside Allure's pages, whose own first screen has no room for sentences."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence

from specconform._base.folders import bundled
from specconform._base.wording import inert, listed, plural
from specconform._evidence.folder import outcome_of
from specconform._evidence.run import Selected
from specconform._report import brief, causes, names
from specconform._report.brief import Brief
from specconform._report.causes import Cause
from specconform.checks._shared.reporting import FinishedRun, Payoff

_MEANINGS = {
    "pass": "Nothing blocks this deploy.",
    "fail": "Do not deploy.",
    "inconclusive": "Do not deploy yet: evidence is missing.",
    "error": "Do not deploy yet: the run broke.",
}
_ANSWERS = {"yes": "pass", "not measured": "unknown"}  # any other is a warning
_LINES_FOR_FINDINGS, _LINES_FOR_GAPS, _CHARACTERS_A_LINE = 24, 6, 100  # on a screen of 1400 x 900
_MOST_PAYOFFS, _MOST_GAPS, _GAPS_BESIDE_MANY_FINDINGS = 3, 7, 4
_LONGEST_TEXT = 900


def render(run: FinishedRun, pages: Mapping[Selected, str]) -> str:
    """`pages` has Allure's id for each test."""
    lead = brief.of(run)
    several = len({result.case for result in run.verdict.results}) > 1
    blocking = causes.merged(lead.blocking, _kind)
    density = _density(blocking, lead)
    most_gaps = _MOST_GAPS if density == "roomy" else _GAPS_BESIDE_MANY_FINDINGS
    sections = [
        _header(run, lead),
        _section("blocking", "What blocks", _causes(blocking, pages, several), density=density),
        _section("speed", "Does speculation pay?", [_payoff(each, several) for each in lead.payoffs], _MOST_PAYOFFS),
        _section("gaps", "Not covered", [f"<li>{_clipped(gap)}</li>" for gap in lead.not_covered], most_gaps),
    ]
    rest = [
        _section("warnings", "Warnings and known issues", _causes(lead.warnings, pages, several), density="running"),
        _section("advice", "Advice", [f"<li>{_text(line)}</li>" for line in names.advice(run)], _MOST_GAPS),
        _section("facts", "This run", [f"<li>{name}: {_text(text)}</li>" for name, text in names.facts(run).items()]),
    ]
    style = bundled("reports", "allure", "first-screen.css").read_text(encoding="utf-8")
    body = f'<div class="lead">{"".join(sections)}</div>{"".join(rest)}'
    return f'<style>{style}</style><aside id="decision">{body}</aside>'


def _kind(cause: Cause) -> object:
    return (cause.status, cause.results[0].check, cause.codes, cause.history) if cause.codes else cause.line


def _lines(text: str) -> int:
    return min(2, math.ceil(len(text) / _CHARACTERS_A_LINE))


def _density(blocking: Sequence[Cause], lead: Brief) -> str:
    """The most generous layout in which every finding fits: with its upstream report, in two lines, or in one."""
    room = _LINES_FOR_FINDINGS - 2 * (min(len(lead.payoffs), _MOST_PAYOFFS) - 1)
    told = list(causes.with_each_upstream_once(blocking))
    lines = sum(_lines(text) for cause in told for text in (cause.sentence, cause.upstream))
    lines += max(0, sum(map(_lines, lead.not_covered[:_MOST_GAPS])) - _LINES_FOR_GAPS) if told else 0
    return "roomy" if 1.4 * len(told) + lines <= room else "running" if 2.2 * len(told) <= room else "dense"


def _text(text: str) -> str:
    return html.escape(inert(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."))


def _clipped(text: str, kind: str = "clipped") -> str:
    """The style sheet cuts it to its lines, and the tooltip has the rest."""
    return f'<span class="{kind}" title="{_text(text)}">{_text(text)}</span>'


def _header(run: FinishedRun, lead: Brief) -> str:
    verdict, cases = run.verdict, run.verdict.selection.cases
    partial_pass = verdict.verdict == "pass" and verdict.selection.partial
    meaning = "Only part of the gate ran." if partial_pass else _MEANINGS[verdict.verdict]
    against = f"against the approved run of {lead.approved_run[:10]}" if lead.approved_run else "no approved run"
    facts = [listed(cases), f"recorded {run.manifest.started[:10]}", against]
    lines = [f"Fixed: {listed(fixed)}"] if (fixed := brief.fixed(verdict.results)) else []
    lines += [f"Also changed: {'; '.join(lead.changes)}"] if lead.changes else []
    return (
        f'<header class="{"warn" if partial_pass else verdict.verdict}">'
        f'<h1><b id="verdict">{outcome_of(verdict)}</b> {meaning}</h1>'
        f'<p id="engines">{_clipped(listed(lead.engines).replace(" -> ", " → "))}</p>'
        f"<p>{_clipped(verdict.summary)}</p></header>"
        f'<p class="facts">{"".join(_clipped(line, "line") for line in (" · ".join(filter(None, facts)), *lines))}</p>'
    )


def _section(name: str, title: str, items: Sequence[str], most: int | None = None, density: str = "roomy") -> str:
    if not items:
        return ""
    shown, rest = items[:most], items[most:] if most else []
    more = f"<details><summary>{len(rest):,} more</summary><ul>{''.join(rest)}</ul></details>" if rest else ""
    count = f" <small>{len(items):,}</small>" if name in ("blocking", "warnings") else ""
    return f'<section id="{name}" class="{density}"><h2>{title}{count}</h2><ul>{"".join(shown)}</ul>{more}</section>'


def _causes(found: Sequence[Cause], pages: Mapping[Selected, str], several: bool) -> list[str]:
    return ["".join(_cause(each, pages, several)) for each in causes.with_each_upstream_once(found)]


def _cause(cause: Cause, pages: Mapping[Selected, str], several: bool) -> Iterator[str]:
    page = pages.get(cause.results[0].test)
    tests = f'<a href="#{page}">{_text(cause.tests)}</a>' if page else f"<b>{_text(cause.tests)}</b>"
    yield f'<li class="cause {cause.status}"><span class="name">{tests}'
    yield f" <code>{_text(listed(cause.codes))}</code>" if cause.codes else ""
    if cause.status not in ("fail", "warn"):
        yield f' <span class="tag">{cause.status}</span>'
    if cause.history:
        yield f' <span class="tag{"" if cause.history == causes.OLD else " new"}">{_text(cause.history)}</span>'
    yield f" <small>in {_text(cause.where)}</small>" if several else ""
    yield f"</span> {_clipped(' '.join(cause.sentence.splitlines()), 'clipped sentence')}"
    if cause.upstream:
        report, _, rest = cause.upstream.partition(" (")
        yield _clipped(f"Looks like {report}{rest.partition(')')[2]}", "clipped upstream")
    yield "</li>"


def _payoff(payoff: Payoff, several: bool) -> str:
    where = f"{listed(payoff.cases) if len(payoff.cases) < 3 else plural(len(payoff.cases), 'case')}: " * several
    answer = f'<b class="answer {_ANSWERS.get(payoff.answer, "warn")}">{payoff.answer.capitalize()}</b>'
    return f'<li class="payoff">{answer}{_clipped(where + payoff.evidence)}</li>'
