"""Turns Allure results into one HTML file that opens offline, with the real Allure."""

import base64
import hashlib
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import uuid
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from specconform._base.errors import InputError, SetupError
from specconform._base.folders import Progress, bundled, cache, make_once, wait_for_lock, write_atomically
from specconform._downloads import conda
from specconform._report import allure_tests, first_screen
from specconform._report.staging import Staged
from specconform.checks._shared.reporting import FinishedRun

NODE_SPEC = "nodejs ==24.14.1"
OLDEST_NODE = (20, 19)  # the highest that a package in the lock file asks for
INSTALL_DEADLINE_S = 600.0
BUILD_DEADLINE_S = 600.0
RUNS_IN_HISTORY = 100

_RUNS_IN_CHARTS = 10
_MESSAGE_IN_HISTORY = 200
_APP = '<div id="app">'
# On loading, Allure scrolls to its first test, which hides its title and its tabs. This undoes that one scroll.
_STAY_AT_THE_TOP = """<script>{
  const done = new AbortController(), until = {capture: true, signal: done.signal};
  for (const input of ["wheel", "keydown", "pointerdown"]) addEventListener(input, () => done.abort(), until);
  addEventListener("scroll", ({target}) => {
    if (target.dataset?.treeScrollContainer) { target.scrollTop = 0; done.abort(); }
  }, until);
}</script>"""
# Allure defines this only after its script. If that starts first, it asks the network for the data and shows nothing.
_DATA_FIRST = "<script>window.allureReportData = {};</script>"
_APP_SCRIPT = re.compile(r"(?<=data:text/javascript;base64,)[\w+/=]+")
_STATUS_NAMES = (
    b'"broken":"broken","skipped":"skipped","unknown":"unknown"',
    b'"broken":"warning","skipped":"skipped","unknown":"no verdict"',
)
# Allure unfolds every group with a failure, and draws all its rows. Thousands of them freeze the page.
_MOST_TESTS_UNFOLDED = 500
_FOLDED = (b"Boolean(e?.failed||e?.broken)", b"false")
_PACKAGE_FILES = ("package.json", "package-lock.json")
_ANALYTICS_TAGS = re.compile(
    r'<script async src="https://www\.googletagmanager\.com/[^"]*"></script>\s*<script>[^<]*</script>'
)
_REMOTE = re.compile(r"""googletagmanager\.com|google-analytics\.com|gtag\(|(?:src|href)=["']?(?:https?:)?//""")
_CHARSET = '<meta charset="utf-8">'
_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src data: 'unsafe-inline'; font-src data:; "
    "img-src data: blob:; connect-src data: blob:; frame-src blob:; form-action 'none'"
)

Entry = dict[str, Any]


def build_html(
    results: Path, output: Path, *, title: str, history: Path | None, progress: Progress, run: FinishedRun | None = None
) -> None:
    """Write the report of an allure-results folder, and add its run to `history` unless it is there already."""
    run_id = _identify(results)
    if output.is_dir():
        raise InputError(f"{output}: is a folder; name the HTML file to write")
    with _locked(history, progress):
        entries = _read_history(history) if history else []
        # A run that is built again is compared with the runs before it, not with itself or later ones.
        position = next((i for i, entry in enumerate(entries) if entry["uuid"] == run_id), len(entries))
        with tempfile.TemporaryDirectory(prefix="specconform-allure-") as folder:
            scratch = Path(folder).absolute()
            staged = Staged(results, scratch, run) if run else None
            page, entry = _generate(results, staged, scratch, title, _for_trends(entries[:position]), progress)
        page = _keep_offline(page.replace(_APP, _DATA_FIRST + _STAY_AT_THE_TOP + _APP, 1))
        if run and staged:
            changes = [_STATUS_NAMES, *([_FOLDED] if len(staged.pages) > _MOST_TESTS_UNFOLDED else [])]
            page = _with_app_changed(page, changes).replace(_APP, first_screen.render(run, staged.pages) + _APP, 1)
        _write(output, page)
        if history and position == len(entries):
            _write(history, _as_lines([*entries, {**_slim(entry), "uuid": run_id}][-RUNS_IN_HISTORY:]))


def _identify(results: Path) -> str:
    """An id that is the same for the same results, wherever they lie."""
    advice = "replay the run to make its results again"
    if not results.is_dir():
        raise InputError(f"{results}: no such folder; {advice}")
    files = sorted(results.glob("*-result.json"))
    if not files:
        raise InputError(f"{results}: holds no test results (*-result.json); {advice}")
    digest = hashlib.sha256()
    for file in files:
        allure_tests.read_result(file)
        digest.update(file.read_bytes())
    return str(uuid.UUID(bytes=digest.digest()[:16]))


def _locked(history: Path | None, progress: Progress) -> AbstractContextManager[object]:
    if history is None:
        return nullcontext()
    try:
        return wait_for_lock(history.parent / f"{history.name}.lock", str(history), progress)
    except OSError as error:
        raise InputError(f"{history}: cannot be written: {error.strerror}") from error


def _read_history(path: Path) -> list[Entry]:
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    entries = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
        except ValueError:
            entry = None
        if not (isinstance(entry, dict) and "uuid" in entry and isinstance(entry.get("testResults"), dict)):
            raise InputError(f"{path}, line {number}: is not Allure history; remove the line, or name another file")
        entries.append(entry)
    return entries


def _as_lines(entries: list[Entry]) -> str:
    return "".join(f"{json.dumps(entry)}\n" for entry in entries)


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


def _slim(entry: Entry) -> Entry:
    """Of an earlier run's test, Allure shows the status, the time and the message. Each report embeds them."""

    def slim(test: dict[str, Any]) -> dict[str, Any]:
        kept = {key: value for key, value in test.items() if key not in ("trace", "labels", "message")}
        message = str(test.get("message") or "").partition("\n")[0][:_MESSAGE_IN_HISTORY]
        return kept | ({"message": message} if message else {})

    return entry | {"testResults": {key: slim(test) for key, test in entry["testResults"].items()}}


def _for_trends(entries: list[Entry]) -> list[Entry]:
    """Metrics have a trend over every run, and tests over as many as Allure's charts show."""
    older: list[Entry] = [entry | {"testResults": {}} for entry in entries[:-_RUNS_IN_CHARTS]]
    return [*older, *map(_slim, entries[-_RUNS_IN_CHARTS:])]


def _generate(
    results: Path, staged: Staged | None, scratch: Path, title: str, earlier: list[Entry], progress: Progress
) -> tuple[str, Entry]:
    """Allure's page, and its history entry for this run. Allure rewrites history in place, so it gets a copy."""
    try:
        env = _node_environment(progress)
        cli = _install_allure(env, progress) / "node_modules" / "allure" / "cli.js"
    except OSError as error:
        raise SetupError(f"could not install Allure: {error}; set SPECCONFORM_CACHE to a writable folder") from error
    progress("building the Allure report")
    history, page = scratch / "history.jsonl", scratch / "report" / "index.html"
    config = json.loads(bundled("reports", "allure", "allurerc.json").read_bytes())
    config |= {"name": title, "output": str(page.parent), "historyPath": str(history)}
    # Allure reads its arguments as globs, which a path like "run[1]" would not survive.
    command = ["node", str(cli), "generate", "--config", str(scratch / "allurerc.json"), "."]
    if staged:
        config["resolutions"] = {"rules": staged.resolutions, "knownIssuesPath": str(scratch / "known-issues.json")}
        command.append(f"--dump={staged.dump.name}")
    (scratch / "allurerc.json").write_text(json.dumps(config))
    history.write_text(_as_lines(earlier))
    advice = f"if the installation is damaged, delete {cli.parents[2]}"
    said = _run("Allure", command, staged.results if staged else results, env, BUILD_DEADLINE_S, advice)
    entries = _read_history(history)
    if not page.is_file() or not entries or entries[-1:] == earlier[-1:]:
        raise SetupError(f"Allure ended without writing the report; {advice}\n{said}".rstrip())
    return page.read_text(encoding="utf-8"), entries[-1]


def _with_app_changed(page: str, changes: list[tuple[bytes, bytes]]) -> str:
    """Allure has no setting for the names of its statuses or for folding, so they are changed in its script."""

    def changed(found: re.Match[str]) -> str:
        script = base64.b64decode(found[0])
        for old, new in changes:
            script = script.replace(old, new)
        return base64.b64encode(script).decode()

    return _APP_SCRIPT.sub(changed, page, count=1)


def _keep_offline(page: str) -> str:
    """Drop Allure's analytics, which have no switch, and have the browser refuse any other request or script."""
    page = _ANALYTICS_TAGS.sub("", page)
    if found := _REMOTE.search(page):
        context = page[found.start() : found.end() + 60]
        raise SetupError(f"the report was not written, because it would call a remote host: {context!r}")
    if _CHARSET not in page or "window.allureReportData[" not in page:
        raise SetupError("the report was not written, because Allure's page is not the single file that we expect")
    # Allure does not sanitise HTML descriptions. Results were written before this nonce was drawn, so lack it.
    nonce = secrets.token_hex(16)
    page = page.replace("<script", f"<script nonce={nonce}")
    policy = _POLICY.format(nonce=nonce)
    return page.replace(_CHARSET, f'{_CHARSET}\n<meta http-equiv="Content-Security-Policy" content="{policy}">', 1)


def _node_environment(progress: Progress) -> dict[str, str]:
    """An environment with a recent node and npm on its PATH. The user's ALLURE_ settings are for their own reports."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ALLURE_")}
    env["NO_COLOR"] = "1"
    if not _has_recent_node():
        try:
            prefix = conda.install(NODE_SPEC, progress)
        except SetupError as error:
            oldest = ".".join(map(str, OLDEST_NODE))
            raise SetupError(f"{error}\nThe report needs Node.js {oldest} or later, with npm, on PATH") from error
        env["PATH"] = os.pathsep.join([str(prefix / "bin"), env.get("PATH") or os.defpath])
    return env


def _has_recent_node() -> bool:
    if not shutil.which("npm"):
        return False
    try:
        said = subprocess.run(["node", "--version"], capture_output=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    version = re.match(rb"v(\d+)\.(\d+)", said)
    # Some of Allure's dependencies leave out 21.
    return version is not None and int(version[1]) != 21 and (int(version[1]), int(version[2])) >= OLDEST_NODE


def _install_allure(env: dict[str, str], progress: Progress) -> Path:
    files = {name: bundled("reports", "allure", name).read_bytes() for name in _PACKAGE_FILES}

    def install(folder: Path) -> None:
        progress("installing Allure with npm")
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        command = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        advice = "the first report downloads Allure, so check that npm can reach its registry (try `npm ping`)"
        _run("npm ci", command, folder, env, INSTALL_DEADLINE_S, advice)

    # Named after the lock file, so that an upgrade installs afresh.
    digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:12]
    return make_once(cache("programs", f"allure-{digest}"), install, progress)


def _run(name: str, command: list[str], folder: Path, env: dict[str, str], seconds: float, advice: str) -> str:
    """Run a program to its end and return the last of what it said."""
    try:
        done = subprocess.run(command, cwd=folder, env=env, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise SetupError(f"{name} did not finish within {seconds:g} s; {advice}") from error
    except OSError as error:
        raise SetupError(f"{name} could not be started: {error}") from error
    said = done.stdout.decode(errors="replace").strip()[-2000:]
    if done.returncode:
        raise SetupError(f"{name} failed with exit status {done.returncode}; {advice}\n{said}".rstrip())
    return said
