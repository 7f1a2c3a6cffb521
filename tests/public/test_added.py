"""Checks, engines and launchers that another package registers."""

import pytest
from harness import ROOT, SPECCONFORM, TOY, codes, toy_matrix

THEIRS = """
import contextlib, socket, subprocess
from specconform import Check, CheckSettings, Finding, Hardware, Instance, Launcher, MemoryReading
from mini_llama import MiniLlama
from reply_length import ReplyLength

class Says(Check):
    codes = ("other_text", "other_text.baseline")

    class Settings(CheckSettings):
        text: str = "k is 3"

    def record(self, server):
        return server.client.chat.completions.create(model=server.model, messages=[]).choices[0].message.content

    def judge(self, pair):
        if pair.baseline != "k is 0":
            yield Finding(code="other_text.baseline", summary=pair.baseline)
        if pair.speculative != self.settings.text:
            yield Finding(code="other_text", summary=pair.speculative, count=2, of=5)

class Raises(Says):
    def judge(self, pair):
        return 1 / 0

class Unknown(Says):
    def judge(self, pair):
        yield Finding(code="undeclared", summary="")

class NoDefault(Says):
    class Settings(CheckSettings):
        text: str

class Child(Instance):
    def __init__(self, process, port):
        self.process, self.url, self.command = process, f"http://127.0.0.1:{port}", process.args

    def exit_reason(self):
        return None if self.process.poll() is None else f"exited with {self.process.returncode}"

    def kill(self):
        self.process.kill()

    def memory(self):
        return MemoryReading(used=123 * 2**20, free=2**33)

class Plain(Launcher):
    def hardware(self):
        return Hardware(cpu="far away", cores=96, memory=2**40)

    @contextlib.contextmanager
    def start(self, engine, log, *, cold):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = engine.command("127.0.0.1", str(port))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            log.follow(process.stdout)
            try:
                yield Child(process, port)
            finally:
                process.kill()
                log.drain()

class Forgets(Says):
    def record(self, server):
        pass

class Silent(Says):
    def judge(self, pair):
        pass

class Returns(Says):
    def judge(self, pair):
        return [Finding(code="other_text", summary="")]
        yield

class Exits(Says):
    def judge(self, pair):
        raise SystemExit(0)

class Misspelt(Says):
    class Settings(Says.Settings):
        traffic_keys = ("txet",)

class BadCheck(Plain):
    def check(self, engine):
        return {}["partition"]

class BadStart(Plain):
    def start(self, engine, log, *, cold):
        return {}["partition"]

class Undecorated(Plain):
    def start(self, engine, log, *, cold):
        yield
"""
MISTAKES = {name.lower(): name for name in ("Raises", "Unknown", "Forgets", "Silent", "Returns", "Exits")}
EXAMPLES = f":{ROOT / 'examples' / 'plugin'}"
MATRIX = f"""
profile = "quick"
device = "cpu"
workloads = {{ chat.enabled = false, reasoning.enabled = false, tools.enabled = false }}
engines.toy = {{ kind = "mini_llama", launcher = "plain", command = {TOY} }}
models.m.path = "toy.gguf"
drafts.d = {{ method = "ngram", k = [3, 10] }}
checks.reply_length.max_ratio = 1.1
"""
GOOD, BAD = "toy-m-d-k3", "toy-m-d-k10"


def of(run, case, check):
    (found,) = (result for result in run.results(check=check) if result["case"] == case)
    return found


@pytest.fixture(scope="module")
def first(shared_lab, register):
    checks = {"says": "Says", "reply_length": "ReplyLength"} | MISTAKES
    register(shared_lab, THEIRS, checks=checks, engines={"mini_llama": "MiniLlama"}, launchers={"plain": "Plain"})
    shared_lab.env["PYTHONPATH"] += EXAMPLES
    return shared_lab.run("-k", "test_added or identity or memory", matrix=MATRIX)


def test_an_added_check_passes_or_fails_with_its_code(first):
    assert (first.status, first.verdict["verdict"], first.verdict["boots"]) == (1, "fail", 3)
    assert [of(first, case, "says")["verdict"] for case in (GOOD, BAD)] == ["pass", "fail"]
    assert [(f["code"], f["count"], f["of"]) for f in of(first, BAD, "says")["findings"]] == [("other_text", 2, 5)]
    assert [codes(of(first, case, "reply_length")) for case in (GOOD, BAD)] == [[], ["longer_replies"]]


def test_a_mistake_in_its_judge_is_an_error(first):
    assert [of(first, GOOD, check)["verdict"] for check in MISTAKES] == ["error"] * len(MISTAKES)
    assert "theirs.py, line 24" in of(first, GOOD, "raises")["summary"]
    assert "src/specconform" not in first.output


def test_an_added_engine_is_judged(first):
    assert [of(first, case, "identity")["verdict"] for case in (GOOD, BAD)] == ["pass", "pass"]


def test_an_added_launcher_boots_both_arms_and_reports_their_machine(first):
    for server in map(first.server, (GOOD, "toy-m-baseline")):
        assert (len(server["boots"]), server["hardware"]["cores"]) == (1, 96)
        assert "toy server" in (first.folder / server["boots"][0]["log"]).read_text()
    memory = of(first, GOOD, "memory")
    assert (memory["verdict"], memory["figures"]["peak_bytes"]) == ("pass", 123 * 2**20)


def test_a_known_issue_excuses_its_code_and_a_replay_takes_new_settings(shared_lab, first):
    issue = '[[known_issues]]\ncase = "*k10"\ncheck = "says"\nfinding = "other_text"\nreason = "r"'
    matrix = MATRIX.replace("1.1", "1.5") + "".join(f'checks.{name}.level = "off"\n' for name in MISTAKES) + issue
    run = shared_lab.run("--replay=run", "--matrix=specconform.toml", matrix=matrix, out="excused")
    assert (run.status, run.verdict["boots"]) == (0, 0)
    assert (of(run, BAD, "says")["verdict"], of(run, BAD, "says")["known_issue"]) == ("fail", "r")


def test_an_added_check_alone_makes_no_green_run(shared_lab, first):
    run = shared_lab.run("--replay=run", "-k", "says and k3", out="alone")
    assert [result["verdict"] for result in run.results()] == ["pass"]
    assert (run.status, run.verdict["verdict"]) == (1, "inconclusive")


@pytest.mark.parametrize("args", ["run --replay={}", "run --resume={}", "run --against={}", "merge {}"])
def test_a_run_is_refused_where_its_added_check_is_not_installed(lab, first, args):
    verb, argument = (word.format(first.folder) for word in args.split())
    run = lab.run(argument, command=(*SPECCONFORM, verb), matrix=toy_matrix())
    assert (run.status, run.verdict["verdict"], run.verdict["boots"]) == (4, "error", 0)
    assert "the check exits;" in run.verdict["summary"]


@pytest.mark.parametrize(("launcher", "status"), [("BadCheck", 4), ("BadStart", 1), ("Undecorated", 4)])
def test_a_mistake_in_a_launcher_gets_no_traceback(lab, register, launcher, status):
    register(lab, THEIRS, launchers={"mine": launcher})
    lab.env["PYTHONPATH"] += EXAMPLES
    run = lab.run(matrix=toy_matrix(engine='launcher = "mine"', checks=["identity"]))
    assert (run.status, run.verdict["verdict"]) == (status, "error")
    assert ("contextmanager" if launcher == "Undecorated" else "theirs.py, line") in run.output
    assert "src/specconform" not in run.output


@pytest.mark.parametrize(
    "entries",
    [
        {"checks": {"mine": "Missing"}},
        {"checks": {"mine": "NoDefault"}},
        {"checks": {"mine": "Misspelt"}},
        {"checks": {"identity": "Says"}},
        {"engines": {"llamacpp": "MiniLlama"}},
    ],
    ids=["cannot-load", "no-default", "traffic-key", "bundled-check", "bundled-engine"],
)
def test_a_bad_plugin_is_refused_before_any_boot(lab, register, entries):
    register(lab, THEIRS, **entries)
    lab.env["PYTHONPATH"] = f"{lab.folder / 'site'}{EXAMPLES}"
    run = lab.run(matrix=toy_matrix())
    assert (run.status, run.verdict["verdict"]) == (4, "error")
    assert not (run.folder / "servers").exists()
    assert "theirs" in run.verdict["summary"] or "mine" in run.verdict["summary"]
    assert "Traceback" not in run.output
