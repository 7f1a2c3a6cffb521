"""A command that judges nothing leaves no old pass, and nothing inherited selects tests."""

import contextlib
import json
import sys

import pytest
from evidence import unpack
from harness import ROOT

from specconform._cli import addopts, main
from specconform._evidence.folder import RunFolder

PYTEST = (sys.executable, "-m", "pytest", str(ROOT / "suites"), "-p", "no:cacheprovider")


@pytest.fixture
def old(lab):
    return unpack("llamacpp-healthy", lab.folder).rename(lab.folder / "run")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_listing_under_pytest_moves_the_old_run_aside_whole(lab, old):
    before = files(old)
    run = lab.run(command=PYTEST, prefix="--spec-", env={"PYTEST_ADDOPTS": "--collect-only"})
    assert (run.status, run.verdict["verdict"], run.verdict["finished"]) == (0, "error", False)
    assert files(old / "earlier/1") == before


def test_a_pytest_that_loads_no_plugin_leaves_no_pass(lab, old):
    run = lab.run(env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (run.status, run.verdict["verdict"]) == (4, "error")


@pytest.mark.parametrize(
    ("words", "verdict"),
    [
        ("run --out run --matrix", "error"),
        ("merge --out=run", "error"),
        ("merge shard --out run --unknown", "error"),
        ("merge run --out run", "pass"),
        ("run --out run --against run --matrix", "pass"),
        ("run --out run --help", "pass"),
        ("report --out run --unknown", "pass"),
    ],
)
def test_a_refused_command_withdraws_the_verdict_unless_the_folder_is_its_input(old, monkeypatch, words, verdict):
    monkeypatch.chdir(old.parent)
    with contextlib.suppress(SystemExit):
        main(words.split())
    assert RunFolder(old).verdict().verdict == verdict


def test_inherited_variables_select_no_tests(lab):
    red = unpack("llamacpp-synthetic", lab.folder)
    plan = {"version": "1.0", "tests": [{"selector": "suites.test_cold_start#no_such_test"}]}
    (lab.folder / "plan.json").write_text(json.dumps(plan))
    env = {"ALLURE_TESTPLAN_PATH": "plan.json", "PYTEST_ADDOPTS": "-k cold_start --junitxml=junit.xml"}
    run = lab.run(f"--replay={red}", env=env)
    assert (run.status, run.verdict["verdict"], run.verdict["selection"]["keyword"]) == (1, "fail", "")
    assert (lab.folder / "junit.xml").exists()


@pytest.mark.parametrize(
    ("inherited", "kept"),
    [
        ("-n 2 -k 'not identity' --maxfail=3", ["-n", "2", "--maxfail=3"]),
        ("-qk identity -mgpu -ra", ["-q", "-ra"]),
        ("--deselect=a --ignore b --co --setup-plan --color=yes", ["--color=yes"]),
        ("--allure-features identity --alluredir out", ["--alluredir", "out"]),
    ],
)
def test_other_inherited_options_still_apply(inherited, kept):
    assert addopts.split(inherited)[0] == kept


def test_a_run_whose_comparison_is_deselected_is_partial(lab):
    stored = unpack("llamacpp-whole", lab.folder)
    run = lab.run(f"--replay={stored}", f"--against={stored}", "--deselect=suites/test_regression.py")
    assert (run.results(check="regression"), run.verdict["selection"]["partial"]) == ([], True)
