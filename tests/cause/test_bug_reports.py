"""A finding's bug report, and the command that repeats its test."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tarfile
from unittest import mock

import pytest
from harness import ROOT, SPECCONFORM, Finished, Lab, fault, toy_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pasting import blocks, output_of, replies, report_on

import specconform
from specconform._base import shell
from specconform._base.secrets import Redactor
from specconform._base.wording import inert
from specconform._evidence.run import Boot
from specconform._report import bug_report
from specconform._runner import bug_reports, plan
from specconform._runner.options import Options, load_matrix
from specconform.launchers.log import Log

KEY = "sk-0123456789abcdef"
MARKUP = "``````\n# a heading <img src=x> [a link](x) @someone \x1b[2J $(touch ran) ##[error]"
WORKLOADS = """
workloads = { chat.enabled = false, reasoning.enabled = false, tools.enabled = false, code.path = "our prompts.jsonl" }
seed = "${SEED:-1}"
"""


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """Red only because of a variable, in a folder whose name needs quotes."""
    lab = Lab(tmp_path_factory.mktemp("it's $here"))
    rows = (json.dumps({"prompt": f"{number} {MARKUP}"}) for number in range(60))
    (lab.folder / "our prompts.jsonl").write_text("\n".join(rows))
    drafts = {"d": 'env.FAULT = "${BUILD:-}"\nenv.NOTE = """' + MARKUP.replace("\x1b", "\\u001b") + '"""'}
    engine = 'args = ["--api-key", "${PASS_PHRASE}"]'
    matrix = toy_matrix(drafts=drafts, engine=engine, workloads=WORKLOADS, checks=("identity", "logprobs"))
    return lab.run(
        "-k", "identity", matrix=matrix, env={"BUILD": "wrong_tokens", "SEED": "7", "PASS_PHRASE": KEY, "GGML_X": "a b"}
    )


def test_the_repeat_line_shows_the_same_failure_in_a_clean_shell(red):
    result = red.result("d", "identity")
    line = result["details"].rpartition("Repeat it with: ")[2]
    assert KEY not in red.everything()
    assert (output_of(line), (red.folder.parent / "reports").exists()) == ("", False)  # it asks for the secret
    output_of(line, PASS_PHRASE=KEY)
    again = Finished(0, "", red.folder.parent / "reports" / "latest")
    assert (result["verdict"], again.verdict["boots"], again.results()) == ("fail", 2, [result])


def test_a_variable_that_the_server_took_from_the_shell_is_in_every_command(red):
    *launches, _, again = blocks(report_on(red, red.result("d", "identity"), "wrong_token.alone"), "sh")
    assert ["GGML_X='a b' " in line for line in (*launches, again)] == [True] * 3


@pytest.mark.parametrize("launcher", ["docker", "kubernetes"])
def test_files_in_the_arguments_are_mounted_as_docker_got_them_and_a_pod_is_named(tmp_path, monkeypatch, launcher):
    monkeypatch.chdir(tmp_path)
    for name in ("toy.gguf", "a b.jinja", "c.gbnf"):
        (tmp_path / name).touch()
    args = json.dumps(["--chat-template-file", "a b.jinja", f"--grammar-file={tmp_path}/c.gbnf"])
    text = toy_matrix(drafts={"d": ""}, engine=f'image = "ours"\nlauncher = "{launcher}"\nargs = {args}')
    (tmp_path / "specconform.toml").write_text(text)
    matrix = load_matrix(Options(tmp_path))
    (case,) = matrix.cases.values()
    boot = Boot(command=("server",), env={}, log="", image="ours")
    line = bug_reports._launch_line(boot, plan.speculative(matrix, case), {})
    words = output_of(f"docker() {{ [ $1 = image ] && echo /app || printf '%s\\0' \"$@\"; }}; {line}").split("\0")
    mounts = {f"{tmp_path}/a b.jinja:/app/a b.jinja:ro", f"{tmp_path}/c.gbnf:{tmp_path}/c.gbnf:ro"}
    said = "".join(bug_report._launch(mock.Mock(launch=line, baseline_launch="", case=case)))
    assert (mounts & set(words), "Kubernetes" in said) == ((mounts, False) if launcher == "docker" else (set(), True))


def test_each_finding_has_one_small_report_that_allure_has_too(red):
    findings = red.result("d", "identity")["findings"]
    reports = sorted((red.folder / each["bug_report"]).read_text() for each in findings)
    assert len(reports) == len(set(reports)) == len(list((red.folder / "bug-reports").iterdir())) > 1
    assert sorted(path.read_text() for path in (red.folder / "allure-results").glob("*.md")) == reports
    assert max(map(len, reports)) < 8000
    assert not any("example" in each for each in findings)


def test_its_commands_show_the_wrong_token_on_the_speculative_server_alone(red):
    report = report_on(red, red.result("d", "identity"), "wrong_token.alone")
    ours, theirs = (reply["tokens"] for reply in replies(report))
    assert (ours[:5], ours[5], theirs[5] == 1234) == (theirs[:5], 1234, False)


def test_the_users_file_is_named_only_where_the_prompt_is_from_it(red):
    result = red.result("d", "identity")
    named = ["our prompts.jsonl" in report_on(red, result, f"wrong_token.{each}") for each in ("alone", "short_prompt")]
    assert named == [True, False]


def test_text_from_a_run_stays_text(red, tmp_path):
    """The toy's own words are harmless, so they are replaced in the evidence."""
    shutil.copytree(red.folder, tmp_path / "run")
    for path in (tmp_path / "run").glob("servers/*/identity.json"):
        path.write_text(re.sub(r"\bw(?=\d)", lambda _: json.dumps(f"\n{MARKUP}")[1:-1], path.read_text()))
    with mock.patch.dict(os.environ, SEED="7"):
        specconform.Runner(red.folder.parent / "specconform.toml", tmp_path / "run", resume=True).judge()
    for report in _reports(tmp_path / "run").values():
        tokens = [each for block in MarkdownIt().parse(report) for each in (block, *(block.children or ()))]
        assert not any(word in each.content for each in tokens if each.type == "text" for word in ("heading", "@"))
        assert not {each.type for each in tokens} & {"html_block", "html_inline", "link_open", "image"}
        assert (inert(report), len(blocks(report, "sh"))) == (report, 4)
        assert "# a heading" in "".join(blocks(report, "text"))
    assert _reports(tmp_path / "run").keys() == _reports(tmp_path / "run" / "earlier" / "1").keys()


@pytest.mark.parametrize("command", [pytest.param(("run", "--replay"), marks=pytest.mark.extended), ("merge",)])
def test_a_replay_or_a_merge_writes_the_same_reports_without_the_variables(red, lab, command):
    again = lab.run(command=(*SPECCONFORM, *command, str(red.folder)))
    assert _reports(again.folder) == _reports(red.folder)


def _reports(folder):
    return {path.name: path.read_text() for path in (folder / "bug-reports").iterdir()}


def test_an_image_is_started_with_docker_run(red, tmp_path):
    shutil.copytree(red.folder, tmp_path / "run")
    for path in (tmp_path / "run").glob("servers/*/server.json"):
        path.write_text(path.read_text().replace('"gpus": []', '"gpus": ["GPU-1"], "image": "ours@sha256:12"'))
    with mock.patch.dict(os.environ, SEED="7"):
        specconform.Runner(red.folder.parent / "specconform.toml", tmp_path / "run", resume=True).judge()
    launch = blocks(min(_reports(tmp_path / "run").values()), "sh")[0]
    words = output_of(f"docker() {{ printf '%s\\0' \"$@\"; }}; {launch}", PORT="81").split("\0")
    weights, pairs = red.folder.parent / "toy.gguf", set(itertools.pairwise(words))
    assert pairs >= {("-p", "127.0.0.1:81:81"), ("--port", "81"), ("--gpus", "all"), ("-e", f"NOTE={MARKUP}")}
    assert pairs >= {("-v", f"{weights}:{weights}:ro"), ("--entrypoint", ""), ("", "ours@sha256:12")}


@pytest.mark.extended
def test_a_crash_has_its_request_in_words_and_a_baseline_line(lab):
    drafts = {"d": fault("crash_at_once"), "healthy": ""}
    run = lab.run("-k", "identity", matrix=toy_matrix(drafts=drafts, checks=("identity",)))
    report = report_on(run, run.result("d", "identity"), "crash")
    prompt, log = blocks(report, "text")
    assert (bool(re.fullmatch(r"( w\d+)+\n", prompt)), "toy server, pid" in log) == (True, True)
    assert ["--model-draft" in line for line in blocks(report, "sh")[:2]] == [True, False]


def test_a_run_of_release_0_1_0_gets_reports_too(lab):
    with tarfile.open(ROOT / "tests" / "stored" / "vllm-whole.tar.xz") as archive:
        archive.extractall(lab.folder / "stored", filter="data")
    (manifest,) = (lab.folder / "stored").rglob("run.json")
    run = lab.run(f"--replay={manifest.parent}", "-k", "stopping")
    speculative, baseline, request, _ = blocks(report_on(run, run.results()[0], "extra_ids.stop_string"), "sh")
    assert ("--speculative-config" in speculative, "--speculative-config" in baseline) == (True, False)
    assert "/v1/completions" in request


@pytest.mark.parametrize(
    ("before", "cause", "frame"),
    [
        ([], ["/src/ggml.c:12: GGML_ASSERT(n <= size) failed"], "#{0} 0x7f in std::__throw_runtime_Error (libc.so)"),
        (
            ["WARNING could not import x: ImportError: no x"],
            ['ERROR   File "runner.py", line 9, in step', "ERROR     assert n > 0", "ERROR AssertionError"],
            'ERROR   File "loop.py", line {0}, in run',
        ),
        (
            [],
            ["[rank0] torch.AcceleratorError: CUDA error: an illegal memory access"],
            "frame #{0}: c10::Error::Error()",
        ),
    ],
)
def test_the_tail_of_a_log_keeps_the_cause_that_a_backtrace_pushes_out(tmp_path, before, cause, frame):
    log = Log(tmp_path / "log", Redactor())
    log.follow(f"{line}\n".encode() for line in [*before, "serving", *cause, *map(frame.format, range(200))])
    log.drain()
    assert log.tail().splitlines()[: len(cause) + 2] == [*cause, "[...]", frame.format(175)]


@settings(max_examples=20)
@given(st.lists(st.text(st.sampled_from("a '\"\\\n\r\x1b$`#[:!é\u202e")), min_size=10, max_size=10))
def test_quoted_words_reach_a_program_unchanged(words):
    line = shell.join(words)
    printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode()
    assert (printed.split("\0")[:-1], inert(f"x {line}"), "\n" in line) == (words, f"x {line}", False)
