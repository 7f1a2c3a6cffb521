"""One finding as Markdown, for an engine's issue tracker. All text from a run stands in code spans or fences."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from specconform._base.secrets import MASK
from specconform._base.wording import code_span, inert
from specconform._evidence.run import Manifest, ServerRecord
from specconform._evidence.verdict import Example, Finding, Result
from specconform._matrix.codes import FAULT_CODES
from specconform._matrix.matrix import Case
from specconform._matrix.schema import Draft, Model
from specconform._report.names import hardware_text, name_of

_LONGEST_BLOCK = 3000
_EXPECTED = {
    FAULT_CODES["boot"]: "The server becomes ready.",
    FAULT_CODES["crash"]: "The server stays up.",
    FAULT_CODES["stall"]: "The server keeps answering.",
    FAULT_CODES["watchdog"]: "The server stays within the machine's memory.",
    FAULT_CODES["request"]: "Every valid request gets a well-formed reply.",
    "user_test": "The test passes.",
}


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]  # with a placeholder for token ids
    prompt: str | None  # the text of those ids; empty if it is not known
    command: str
    body_file: str | None  # where the body is, if it is too long for the command


@dataclass
class BugReport:
    result: Result
    finding: Finding
    example: Example
    manifest: Manifest
    server: ServerRecord
    case: Case | None
    engine: str = "The engine"
    expected: str = ""
    launch: str = ""
    baseline_launch: str = ""
    request: Request | None = None
    log: list[str] = field(default_factory=list)
    own_files: list[str] = field(default_factory=list)  # of the user's prompts
    surely_own: bool = False
    repeat: str = ""


def render(report: BugReport) -> str:
    sections = _heading, _set_up, _launch, _request, _outcome, _footer
    return "\n\n".join(part for section in sections for part in section(report)) + "\n"


def _heading(report: BugReport) -> Iterator[str]:
    finding, case = report.finding, report.case
    arm = "with or without speculative decoding" if finding.arm == "both" else "with speculative decoding"
    method = f" ({case.draft.method}, k = {case.k})" if case else ""
    yield f"# {report.engine}: {code_span(finding.code)} {arm}{method}"
    if report.own_files:
        files, comes = ", ".join(map(code_span, report.own_files)), "comes" if report.surely_own else "may come"
        text = "The prompt" if report.request else "Text"
        yield f"> **{text} below {comes} from your own file, {files}.** Read it before you publish this report."
    yield code_span(finding.summary)
    notes = [f"It showed in {finding.count:,} of {finding.of:,} chances."] if finding.of > 1 else []
    notes += [f"It probably follows from {code_span(finding.caused_by)}."] if finding.caused_by else []
    notes += [f"It looks like {code_span(finding.upstream)}."] if finding.upstream else []
    yield from [" ".join(notes)] if notes else ()


def _set_up(report: BugReport) -> Iterator[str]:
    server, case = report.server, report.case
    facts = {
        "Engine": report.engine if case else None,
        "Version": server.settings.version if server.settings else "unknown, as the server never became ready",
        "Packaged build": case and case.engine.install,
        "Image": next((boot.image for boot in server.boots), None) or (case and case.engine.image),
        "Model": case and _weights(case.model.path, case.model),
        "Drafter": case and case.draft.model and _weights(case.draft.model, case.draft),
        "Hardware": hardware_text(server.hardware or report.manifest.hardware),
    }
    yield "## Set-up"
    yield "\n".join(f"- {name}: {code_span(value)}" for name, value in facts.items() if value)


def _weights(path: str, table: Model | Draft) -> str:
    return ", ".join(filter(None, [path, table.revision and f"revision {table.revision}", table.quant]))


def _launch(report: BugReport) -> Iterator[str]:
    if report.launch and report.case and (launcher := report.case.engine.launcher_name) not in ("process", "docker"):
        place = "in a Kubernetes pod" if launcher == "kubernetes" else f"under the launcher {code_span(launcher)}"
        yield (
            f"**The server ran {place}, and not by these lines.** They have its arguments and variables, "
            "but none of the volumes, limits or other settings that it got there."
        )
    for title, line in ("With speculation", report.launch), ("The baseline, without it", report.baseline_launch):
        if line:
            yield from (f"{title}:", _fenced(line, "sh"))
    if not report.launch:
        yield "This run did not start the server, so its launch lines are not known."
    elif MASK in report.launch:
        yield f"`{MASK}` stands for a secret."


def _request(report: BugReport) -> Iterator[str]:
    if (request := report.request) is None:
        return
    yield "## Request"
    if request.prompt:
        yield from ("The prompt, which is sent as token ids:", _fenced(_cut(request.prompt)))
    elif request.prompt is not None:
        yield "The prompt is sent as token ids. The run did not get their text from the server."
    yield f"{code_span(f'POST {request.path}')} with:"
    pairs = (f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in request.body.items())
    yield _fenced(_cut("{\n" + ",\n".join(pairs) + "\n}"), "json")
    beside = f", with {code_span(request.body_file)} from beside this report" if request.body_file else ""
    yield f"Send it to each server in turn{beside}:"
    yield _fenced(f"URL=http://127.0.0.1:${{PORT:-8000}}\n{request.command}", "sh")
    if (together := report.example.concurrency) > 1:
        yield f"It was one of {together} requests that were in flight together, and may not show the bug alone."
    else:
        yield "Other requests came before it. If a fresh server does not show the bug, use the last command below."


def _outcome(report: BugReport) -> Iterator[str]:
    example, result, code = report.example, report.result, report.finding.code
    expected = report.expected or _EXPECTED.get(code, "The server behaves as it does without speculation.")
    yield "## Expected and got"
    yield f"- Expected: {code_span(expected)}\n- Got: {code_span(example.summary)}"
    if example.lines:
        yield _fenced(_cut("\n".join(example.lines)))
    if not report.request and result.metrics and not report.log:
        yield from ("Measured:", _fenced(_cut(json.dumps(result.metrics)), "json"))
    if report.log:
        yield from ("From the server's log:", _fenced(_cut("\n".join(report.log))))


def _footer(report: BugReport) -> Iterator[str]:
    manifest = report.manifest
    test, version = code_span(name_of(report.result)), code_span(f"specconform {manifest.specconform}")
    yield "## The whole test"
    yield f"Found by the test {test} of {version}, in the run of {code_span(manifest.started)}. To repeat it:"
    yield _fenced(report.repeat, "sh")


def _cut(text: str) -> str:
    half, over = _LONGEST_BLOCK // 2, len(text) - _LONGEST_BLOCK
    return f"{text[:half]} [... {over:,} characters ...] {text[-half:]}" if over > 0 else text


def _fenced(text: str, language: str = "text") -> str:
    """Only a longer run of backticks could end the block, and the text has none."""
    text = inert(text)
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
