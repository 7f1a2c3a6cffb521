"""What a server says stays text, wherever a run shows it. `tests/report` opens the same in a browser."""

import csv
import json
import re
from xml.etree import ElementTree

from harness import PROXY, fault, toy_matrix
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from unruly import UNRULY, run_with

from specconform._base.wording import inert

SAYS = (
    "=1+planted() <img src=planted> ]]></failure> `` **planted** [planted](//planted) | \x1b[2J\x9b\u202e\x07"
    "\n::error::planted\r  ::stop-commands::planted\n##[error]planted ##vso[task.complete]\n\n# planted\n```\n"
)
STEERING = re.compile(r"(?m)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|^\s*::|##\w*\[")


def shows_as_text(markdown):
    page = MarkdownIt().enable("table").render(markdown)
    return not re.search(r'<img src=planted|<(strong|h1)>planted|href="//planted|<pre>', page)


def test_markup_escapes_formulas_and_workflow_commands_stay_text(lab):
    matrix = toy_matrix(
        command=(*PROXY, *UNRULY),
        env=f"TOY_SAYS = {json.dumps(SAYS)}, TOY_STEP = 0.002",
        drafts={"wrong": fault("wrong_tokens"), "complains": 'env.UNRULY = "complains"'},
        checks=("identity", "speedup"),
    )
    command = run_with("launchers.launcher", "Instance._exit_delay", 0)
    run = lab.run("-k", "identity or speedup", "--junitxml=junit.xml", matrix=matrix, command=command)
    assert not shows_as_text(SAYS)
    assert SAYS in run.result("complains", "identity")["summary"]  # verdict.json is data, and keeps it as it was

    failures = ElementTree.parse(lab.folder / "junit.xml").iter("failure")
    junit = "\n".join(f"{failure.get('message')}\n{failure.text}" for failure in failures)
    summary = (run.folder / "summary.md").read_text()
    results = [json.loads(path.read_text()) for path in run.folder.glob("allure-results/*-result.json")]
    descriptions = [result["description"] for result in results]
    messages = "\n".join(text for result in results for text in result.get("statusDetails", {}).values())
    logs = "".join(path.read_text() for path in run.folder.glob("allure-results/*-attachment.txt"))
    for shown in run.output, junit, summary, "\n".join(descriptions), messages, logs:
        assert "planted" in shown
        assert not STEERING.search(shown)
    assert all(map(shows_as_text, [summary, *descriptions]))
    assert "<img src=planted" not in (run.folder / "allure-results/speed-attachment.html").read_text()
    assert not STEERING.search((run.folder / "allure-results/environment.properties").read_text())

    cells = [cell for row in csv.reader((run.folder / "serving.csv").read_text().splitlines()) for cell in row]
    assert "toy-m-wrong-k3" in cells
    assert all(re.fullmatch(r"(\w[\w.-]*)?", cell) for cell in cells)


@given(
    st.lists(st.sampled_from(["#", "[", ":", "vso", " ", "\n", "\r", "\x1b", "\x85"]) | st.characters()).map("".join)
)
def test_no_text_can_steer_a_terminal_or_a_runner(text):
    assert not STEERING.search(inert(text))
