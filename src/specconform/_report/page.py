"""One test's page in Allure: a Markdown description, and attachments."""

import base64
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from specconform._base.wording import inert
from specconform._evidence.run import Arms, Hardware, ServerRecord
from specconform._evidence.verdict import Metrics, Result
from specconform._matrix.matrix import Case
from specconform._report import coverage, names
from specconform.checks._shared.reporting import Attachment, metric_label, metric_text


def build(
    case: Case, results: Sequence[Result], arms: Arms[Any, Any] | None, hardware: Hardware
) -> tuple[str, list[Attachment]]:
    result = results[0]
    parts = [f"**{names.status_of(each)}**: {_literal(each.summary)}" for each in results]
    if result.findings:
        parts.append("\n".join(f"- {_literal(line)}" for line in map(names.finding_line, result.findings)))
    if result.known_issue:
        parts.append(f"**{'stale ' if result.stale else ''}known issue**: {_literal(result.known_issue)}")
    if result.exercised and result.exercised.routes:
        parts.append(f"Exercised: {_literal(coverage.exercised_text(result.exercised))}")
    if result.left_out:
        parts.append(f"Not exercised: {_literal('; '.join(result.left_out))}")
    attachments = []
    report = names.report_of(result.check)
    if arms and (plot := report.plot(case, arms)) and isinstance(plot.body, bytes):
        # Allure folds attachments away, and a plot should be seen at once.
        parts.append(f"![{plot.name}](data:image/png;base64,{base64.b64encode(plot.body).decode()})")
        attachments.append(plot)
    grid, rest = report.metric_grid(result.metrics) or (None, result.metrics)
    parts += ["\n".join(map(_row, [grid.header, ["---"] * len(grid.header), *grid.rows]))] if grid else []
    parts += [_metric_table(rest)] if rest else []
    attachments.append(_json("metrics", result.metrics))
    attachments.append(_json("limits", case.checks.of(result.check).model_dump(mode="json", exclude_none=True)))
    attachments.append(_json("hardware", hardware.model_dump(exclude_none=True)))
    if arms:
        if differing := names.differences(arms.server, arms.baseline_server):
            parts.append(f"This server differs from its baseline: {_literal('; '.join(differing))}")
        if sets := names.prompt_sets([arms.server]):
            parts.append("Prompts: " + _literal("; ".join(f"{name} = {label}" for name, label in sets.items())))
        for role, server in ("speculative server", arms.server), ("baseline", arms.baseline_server):
            attachments += _about(role, server) if server else ()
    return "\n\n".join(parts), attachments


def _literal(text: str) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(inert(text).split()))


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _metric_table(metrics: Metrics) -> str:
    """The baseline's metric stands beside ours."""
    paired = any(name.startswith("baseline_") and value is not None for name, value in metrics.items())
    rows = ["| Metric | Speculative | Baseline |", "|---|---|---|"] if paired else ["| Metric | Value |", "|---|---|"]
    for name, value in metrics.items():
        if value is not None and not name.startswith("baseline_"):
            values = [value, metrics.get(f"baseline_{name}")] if paired else [value]
            cells = ["" if each is None else _literal(metric_text(name, each)) for each in values]
            rows.append(_row([metric_label(name), *cells]))
    return "\n".join(rows)


def _json(name: str, data: object) -> Attachment:
    return Attachment(name, json.dumps(data, indent=2), "application/json", "json")


def _about(role: str, server: ServerRecord) -> Iterator[Attachment]:
    lines = [*server.notes]
    if server.settings:
        settings = server.settings.model_dump(exclude={"other"}, exclude_none=True) | server.settings.other
        lines += [f"{key}: {value}" for key, value in settings.items()]
    for boot in server.boots:
        lines += ["", "never ready:" if boot.seconds is None else f"ready after {boot.seconds:g} s:"]
        lines += [f"image {boot.image}"] if boot.image else []
        variables = (f"{name}={shlex.quote(value)}" for name, value in boot.env.items())
        lines.append(" ".join([*variables, shlex.join(boot.command)]))
    if lines:
        yield Attachment(f"{role}: version, settings and command line", inert("\n".join(lines)))
