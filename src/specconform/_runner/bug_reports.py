"""Gathers what a bug report says about each finding from the run folder, and writes the report there."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from specconform._base import plugins, shell
from specconform._base.errors import SpecconformError
from specconform._base.folders import write_atomically
from specconform._base.secrets import MASK
from specconform._client import curl
from specconform._client.control import ControlClient
from specconform._client.exchange import HttpRequest
from specconform._evidence.folder import RunFolder
from specconform._evidence.run import LIVE, Arms, Boot, Recording, ServerRecord
from specconform._evidence.verdict import Example, Finding, Result
from specconform._matrix.codes import SERVER_FAULTS
from specconform._matrix.matrix import Case, Matrix
from specconform._report.bug_report import BugReport, Request, render
from specconform._runner import plan, prompt_texts, repeat
from specconform._runner.context import RunContext
from specconform.checks._shared.batches import request_of
from specconform.checks._shared.spec import all_checks
from specconform.engines.engine import Engine
from specconform.launchers import log
from specconform.launchers.launcher import Launcher

FOLDER = "bug-reports"
_PORT = '"${PORT:-8000}"'
_LONGEST_COMMAND = 6000  # the body of a longer one goes into a file of its own
_LOG_BYTES = 2**20
_LAST_LINES = 8
_LOG_HEADING = re.compile(r"(?im)^\s*the end of the server's log:\n")


def write(
    context: RunContext,
    results: Sequence[Result],
    arms: Arms[Any, Any] | None = None,
    command: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> list[Result]:
    """For the results of one test. Returns them with the path of each finding's report in place of its example."""
    folder, result, paths = context.folder, results[0], dict[Finding, str]()
    function = result.summary.partition(":")[0] if result.check == LIVE else ""
    for finding in result.findings:
        parts = result.case, result.check, function, result.workload, result.test.concurrency, finding.code
        name = "-".join(map(str, filter(None, [*parts, "both" if finding.arm == "both" else None])))
        path = _free(folder.path / FOLDER, re.sub(r"[^\w.+-]+", "_", folder.redactor.text(name), flags=re.ASCII)[-200:])
        report = _gather(context, result, finding, arms, path.with_suffix(".json"))
        report.expected = (properties or {}).get(finding.code, "")
        report.repeat = command or repeat.command(folder, result.test, repeat.keyword_of(result.test, function))
        write_atomically(path, folder.redactor.text(render(report)))
        paths[finding] = f"{FOLDER}/{path.name}"

    def linked(finding: Finding) -> Finding:
        return finding.model_copy(update={"example": None, "bug_report": paths.get(finding)})

    return [each.model_copy(update={"findings": tuple(map(linked, each.findings))}) for each in results]


def _free(folder: Path, name: str) -> Path:
    """A user's parametrized test can fail several times in one case."""
    paths = (folder / f"{name}{f'-{number}' if number > 1 else ''}.md" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _gather(
    context: RunContext, result: Result, finding: Finding, arms: Arms[Any, Any] | None, body_file: Path
) -> BugReport:
    folder, matrix = context.folder, context.matrix
    server, manifest, case = folder.server(result.case), folder.manifest(), matrix.cases.get(result.case)
    recording = arms.speculative if arms else Recording()
    example, log_tail = _example(result, finding, recording)
    report = BugReport(result, finding, example, manifest, server, case)
    if case is None:  # only the approved run has it
        return report
    if log_tail is not None:
        report.log = _log_lines(folder, server, log_tail)
    adapter, baseline = _adapters(matrix, case, server)
    report.engine = adapter.title if adapter else case.engine_name
    boots = folder.server(server.baseline).boots if server.baseline else ()
    if server.boots:
        local = case.engine.launcher_name == "process"
        inherited = repeat.inherited(manifest.origin.variables) if manifest.origin and local else {}
        report.launch = _launch_line(server.boots[0], adapter, inherited)
        if not boots and baseline:  # the check needed none
            with contextlib.suppress(Exception):  # an adapter may want files that this machine lacks
                planned = {
                    "command": tuple(baseline.command(_host(server.boots[0]), "0")),
                    "env": baseline.environment(),
                }
                boots = (server.boots[0].model_copy(update=folder.redactor.data(planned)),)
        report.baseline_launch = _launch_line(boots[0], baseline, inherited) if boots else ""
    if request := _request(example, adapter, case.k):
        report.request = _shown(request, example, recording, folder, body_file, _has_key(server, adapter))
    report.own_files, report.surely_own = _own_files(matrix, result, example)
    return report


def _example(result: Result, finding: Finding, recording: Recording[Any]) -> tuple[Example, str | None]:
    """Also returns the end of the log, for a fault of the server."""
    details = (result.details or "").partition(repeat.LEAD)[0].strip()
    example = finding.example or Example(summary=finding.summary, lines=tuple(details.splitlines()))
    if finding.code.partition(".")[0] not in SERVER_FAULTS:
        return example, None
    before, *tail = _LOG_HEADING.split("\n".join(example.lines) + "\n", maxsplit=1)
    stored = (line for line in before.splitlines() if line.startswith("curl "))
    command = example.command or (recording.fault.request if recording.fault else next(stored, ""))
    return example.model_copy(update={"command": command, "lines": ()}), "".join(tail).rstrip()


def _log_lines(folder: RunFolder, server: ServerRecord, tail: str) -> list[str]:
    """A tail that an earlier release stored may be all backtrace, so the whole log is searched where it is at hand."""
    lines = tail.splitlines()
    for path in ((folder.path / boot.log).resolve() for boot in server.boots if lines):
        # A stored run may come from anywhere, and must not pull this machine's files into a report.
        if path.is_relative_to(folder.path.resolve()) and path.is_file():
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - _LOG_BYTES))
                text = file.read().decode(errors="replace")
            if lines[-1] in text:
                lines = [line[:400] for line in text[: text.rindex(lines[-1]) + len(lines[-1])].splitlines() if line]
                break
    return log.causes(lines) or lines[-_LAST_LINES:]


def _adapters(matrix: Matrix, case: Case, server: ServerRecord) -> tuple[Engine | None, Engine | None]:
    with contextlib.suppress(SpecconformError):  # a replay needs no engine's plugin
        return plan.speculative(matrix, case), plan.baseline(matrix, case, server.settings)
    return None, None


def _host(boot: Boot) -> str:
    return next((value for flag, value in itertools.pairwise(boot.command) if flag == "--host"), "127.0.0.1")


def _launch_line(boot: Boot, adapter: Engine | None, inherited: Mapping[str, str]) -> str:
    words = [_PORT if flag == "--port" else shell.quote(word) for flag, word in itertools.pairwise(("", *boot.command))]
    if not boot.image:
        dropped = adapter.unsafe_variables if adapter else ()
        env = {name: value for name, value in inherited.items() if not name.startswith(dropped)} | boot.env
        return " ".join([*shell.assignments(env), *words])
    options = ["--gpus", "all"] if boot.gpus else []
    options += (word for name, value in boot.env.items() for word in ("-e", f"{name}={value}"))
    if adapter:
        engine = adapter.deployment.engine
        mounts = [*(f"{path}:{path}:ro" for path in dict.fromkeys(adapter.files())), *engine.container.mounts]
        options += (word for mount in mounts for word in ("-v", mount))
        options += (word for name in engine.container.pass_env for word in ("-e", name))
        options += (f"--ulimit={name}={limit}" for name, limit in engine.container.ulimits.items())
        options += (f"--cap-add={name}" for name in engine.container.cap_add)
        options += (f"--device={device}" for device in engine.container.devices)
        options += ["--entrypoint", ""] if engine.command or adapter.image_command else []
    start = f"docker run --rm --ipc host -p 127.0.0.1:{_PORT}:{_PORT}"
    named = _mounts_of_arguments(adapter, boot.image) if adapter else ()
    return " ".join([start, *named, shell.join([*options, boot.image]), *words])


def _mounts_of_arguments(adapter: Engine, image: str) -> Iterator[str]:
    """The Docker launcher puts a file with a relative path under the image's working directory."""
    launcher = plugins.installed("launchers").get(adapter.deployment.engine.launcher_name)
    workdir = f"""\"$(docker image inspect -f '{{{{.Config.WorkingDir}}}}' {shell.quote(image)})\""""
    for target, path in getattr(launcher, "_named_files", Launcher._named_files)(adapter).items():
        if target != Path(os.path.normpath(path)):
            yield f"-v {shell.quote(f'{path}:')}{workdir}{shell.quote(f'/{os.path.relpath(path)}:ro')}"
        elif path not in adapter.files():
            yield f"-v {shell.quote(f'{path}:{target}:ro')}"


def _has_key(server: ServerRecord, adapter: Engine | None) -> bool:
    """Whether the launch line sets an API key, which is then the mask."""
    variable = adapter.api_key_variable if adapter else None
    return any(variable in boot.env or any(w.startswith("--api-key") for w in boot.command) for boot in server.boots)


def _request(example: Example, adapter: Engine | None, k: int) -> HttpRequest | None:
    """A stored command is written anew, so nothing in a run folder gets to be shell code."""
    if (request := curl.parse(example.command)) or not (example.asked and adapter):
        return request
    with contextlib.suppress(AttributeError):  # a plugin's client may have to ask its server
        return adapter.client(cast("ControlClient", None), k).request(request_of(example.asked))
    return None


def _shown(
    request: HttpRequest, example: Example, recording: Recording[Any], folder: RunFolder, body_file: Path, keyed: bool
) -> Request:
    body, text, command = dict(request.body), None, curl.curl(request)
    if prompt := prompt_texts.prompt_of(request):
        body[prompt[0]] = f"<{len(prompt[1]):,} token ids>"
        text = example.prompt_text or recording.prompt_texts.get(prompt_texts.key_of(prompt[1]), "")
    if in_file := len(command) > _LONGEST_COMMAND:
        write_atomically(body_file, json.dumps(folder.redactor.data(request.body)) + "\n")
        command = f"{curl.start_of(request)} @{body_file.name}"
    command += f" -H 'Authorization: Bearer {MASK}'" if keyed else ""
    return Request(request.path, body, text, command, body_file.name if in_file else None)


def _own_files(matrix: Matrix, result: Result, example: Example) -> tuple[list[str], bool]:
    """The user's prompt files that the report may quote, and whether it surely does."""
    files = {name: Path(each.path).name for name, each in matrix.workloads.items() if each.path}
    if example.asked:
        name, slash, _ = example.asked.prompt_id.partition("/")
        return ([files[name]], True) if slash and name in files else ([], False)
    check = all_checks().get(result.check)
    quotes = check is None or (check.sends_user_prompts and (example.command or example.lines))
    return list(dict.fromkeys(files.values())) if quotes else [], False
