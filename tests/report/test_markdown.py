import tomllib
from pathlib import Path

from harness import toy_matrix
from markdown_it import MarkdownIt

from specconform._evidence.run import Hardware, Manifest
from specconform._evidence.verdict import Compared, Result, Verdict
from specconform._matrix.matrix import Matrix
from specconform._report import markdown
from specconform.checks._shared.reporting import FinishedRun

HOSTILE = "` @everyone | ``[x](https://example.org) <img src=x>\n\n# PASS\n::error::"


def result(case="c", check="identity", **fields):
    return Result(**{"case": case, "check": check, "verdict": "fail", "level": "gate", "summary": "lost text"} | fields)


def render(*results):
    hardware = Hardware(cpu="cpu", cores=1, memory=1)
    manifest = Manifest(specconform="1", started="monday", matrix_path="m.toml", matrix={}, hardware=hardware)
    matrix = Matrix.restore(Path("m.toml"), tomllib.loads(toy_matrix()))
    return markdown.render(FinishedRun(matrix, manifest, Verdict(verdict="fail", summary="red", results=results), []))


def regression(*rows, changes=()):
    return result(
        check="regression", summary="worse", metrics={"approved_run": "sunday"}, compared=rows, changes=changes
    )


def test_one_cause_is_named_once_and_old_stands_beside_new():
    length = {"figure": "accept_length", "approved": 2.5, "now": 2.4, "ratio_interval": [0.9, 1.02], "status": "same"}
    text = render(
        result(),
        result(check="state"),
        regression(
            Compared(check="identity", metric="verdict", approved="pass", now="fail", status="fail"),
            Compared(check="acceptance", workload="code", concurrency=8, **length),
        ),
    )
    assert text.count("lost text") == 1
    assert "| acceptance on code at 8 | accept length | 2.5 | 2.4 | -4% [-10%, +2%] |" in text
    assert 'supersedes = "sunday"' in text


def test_what_a_model_or_a_server_wrote_stays_inside_code_spans():
    text = render(result(summary=HOSTILE, known_issue=HOSTILE), regression(changes=(HOSTILE,)))
    parts = [part for block in MarkdownIt().enable("table").parse(text) for part in block.children or [block]]
    assert [part.type for part in parts if "everyone" in part.content or "PASS" in part.content] == ["code_inline"] * 2
    assert "\n::" not in text


def test_a_long_summary_fits_in_a_comment_and_keeps_its_start():
    text = render(*(result(f"case-{number}", summary=f"{number} {'x' * 5000}") for number in range(500)))
    assert (len(text) < 65_536, "case-0" in text, text.endswith("The report has it all.\n")) == (True, True, True)
