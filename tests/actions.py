"""Runs the gate's workflow here: its own shell steps and conditions, with stand-ins for GitHub and for the actions.

Each job gets an empty folder, and a bare git repository stands for the caller's.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from harness import ROOT

GATE = yaml.safe_load((ROOT / ".github/workflows/gate.yml").read_text())
REPOSITORY = "acme/serving"
_TOKEN = re.compile(r"'[^']*'|[a-zA-Z][\w.-]*\(?|&&|\|\||!=|!")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not ", "!=": "!="}
_FUNCTIONS = {
    "always": lambda: True,
    "cancelled": lambda: False,
    "contains": lambda items, item: item in items,
    "format": str.format,
    "fromJSON": json.loads,
}


def evaluate(expression, context):
    def translate(found):
        if (word := found[0]) in _OPERATORS or word[0] == "'" or word[-1] == "(":
            return _OPERATORS.get(word, word)
        value = context
        for key in word.split("."):
            value = value.get(key, "") if value else ""
        return repr(value)

    return eval(f"({_TOKEN.sub(translate, expression)})", dict(_FUNCTIONS))


def expand(text, context):
    def as_text(found):
        value = evaluate(found[1], context)
        return value if isinstance(value, str) else json.dumps(value)

    return re.sub(r"\$\{\{(.*?)\}\}", as_text, str(text))


def should_run(entry, context, healthy):
    condition = entry.get("if", "always()" if healthy else "cancelled()").removeprefix("${{").removesuffix("}}")
    return (healthy or "always()" in condition or "cancelled()" in condition) and evaluate(condition, context)


@dataclass
class Outcome:
    folder: Path
    jobs: dict = field(default_factory=dict)

    @property
    def results(self):
        return {name: job["result"] for name, job in self.jobs.items()}

    def text(self, name):
        return (self.folder / name).read_text()


class GitHub:
    """`package` is really installed by each job. Without one, the install steps get this environment."""

    def __init__(self, lab, package=None):
        self.lab, self.package = lab, package
        self.source, self.site = lab.folder / "source", lab.folder / "site"
        self.remote = lab.folder / "server" / REPOSITORY
        self.source.mkdir()
        self.git("init", "--bare", self.remote)
        self.programs = lab.folder / "bin"
        self.programs.mkdir()
        (self.programs / "gh").write_text('#!/bin/sh\n[ "$1" = auth ] || { echo "$@"; cat "$7"; } >>"$COMMENTS"\n')
        (self.programs / "gh").chmod(0o755)

    def git(self, *args):
        return self.lab.run(*map(str, args), command=["git"], out=None).output

    def trigger(self, event="push", ref="refs/heads/main", head=REPOSITORY, lost=None, **inputs):
        """`lost` names a shard whose runner vanishes."""
        outcome = Outcome(Path(tempfile.mkdtemp(dir=self.lab.folder)))
        declared = GATE[True]["workflow_call"]["inputs"]  # YAML reads `on` as true
        pull_request = {"number": 7, "head": {"repo": {"full_name": head}}} if "pull_request" in event else {}
        github = {"event_name": event, "ref": ref, "repository": REPOSITORY, "run_attempt": 1}
        github["event"] = {"repository": {"default_branch": "main"}, "pull_request": pull_request}
        given = {"package": self.package, "python": sys.executable} | inputs
        inputs = {name: each.get("default") for name, each in declared.items()} | given
        for name, job in GATE["jobs"].items():
            needs = [job["needs"]] if isinstance(job.get("needs"), str) else job.get("needs", [])
            context = {"github": github, "inputs": inputs, "needs": {need: outcome.jobs[need] for need in needs}}
            if not should_run(job, context, all(outcome.results[need] == "success" for need in needs)):
                outcome.jobs[name] = {"result": "skipped"}
                continue
            shards = json.loads(expand(job["strategy"]["matrix"], context))["shard"] if "strategy" in job else [""]
            for shard in shards:
                done = self._job(job, context | {"matrix": {"shard": shard}}, outcome) if shard != lost else None
                if outcome.results.get(name) != "failure":
                    outcome.jobs[name] = done or {"result": "failure"}
        return outcome

    def _job(self, job, context, outcome):
        home = Path(tempfile.mkdtemp(dir=outcome.folder))
        (home / "work").mkdir()
        (home / "temp").mkdir()
        context |= {"runner": {"temp": str(home / "temp")}, "steps": {}}
        healthy = True
        for step in job["steps"]:
            state = {"outcome": "skipped"}
            if should_run(step, context, healthy):
                given = {key: expand(value, context) for key, value in step.get("with", {}).items()}
                if "uses" in step:
                    self._action(step["uses"].split("@")[0], given, home, outcome.folder / "artifacts")
                state = self._shell(step, context, home, outcome.folder) if "run" in step else {"outcome": "success"}
                healthy &= state["outcome"] == "success"
            context["steps"][step.get("id")] = state
        outputs = {key: expand(value, context) for key, value in job.get("outputs", {}).items()}
        return {"result": "success" if healthy else "failure", "outputs": outputs}

    def _shell(self, step, context, home, folder):
        if step.get("name") == "Install specconform" and not self.package:
            (home / "temp/venv").symlink_to(sys.prefix)
            return {"outcome": "success"}
        assert "${{" not in step["run"]
        (outputs := home / "outputs").write_text("")
        env = {key: expand(value, context) for key, value in (GATE["env"] | step.get("env", {})).items()} | {
            "PATH": f"{self.programs}:{home}/python/bin:/usr/bin:/bin",
            "RUNNER_TEMP": str(home / "temp"),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_STEP_SUMMARY": str(folder / "job-summary"),
            "GITHUB_SERVER_URL": (self.lab.folder / "server").as_uri(),
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_SHA": "abc",
            "COMMENTS": str(folder / "comments"),
        }
        (script := home / "step.sh").write_text(step["run"])
        bash = ["env", "-C", str(home / "work"), "bash", "--noprofile", "--norc", "-eo", "pipefail", str(script)]
        status = self.lab.run(command=bash, out=None, env=env).status
        written = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        return {"outcome": "failure" if status else "success", "outputs": written}

    def _action(self, name, given, home, artifacts):
        path = home / "work" / given.get("path", "")
        match name.removeprefix("actions/"):
            case "checkout":
                shutil.copytree(self.source, path, dirs_exist_ok=True)
            case "setup-python" if self.package:
                self.lab.run("-m", "venv", str(home / "python"), command=[sys.executable], out=None)
            case "setup-python":
                (home / "python").symlink_to(sys.prefix)
            case "upload-artifact" | "upload-pages-artifact":
                with contextlib.suppress(FileNotFoundError):
                    shutil.copytree(path, artifacts / given["name"], ignore=shutil.ignore_patterns(".*"))
            case "download-artifact":
                assert "name" in given or given["merge-multiple"] == "True"
                for artifact in artifacts.glob(given.get("name") or given["pattern"]):
                    shutil.copytree(artifact, path, dirs_exist_ok=True)
            case "deploy-pages":
                shutil.copytree(artifacts / given["artifact_name"], self.site, dirs_exist_ok=True)
            case _:
                raise AssertionError(f"there is no stand-in for {name}")
