"""The package as a user gets it: in an environment of its own, far from the checkout."""

import re
import sys

import pytest
from evidence import STORED
from harness import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.engine]

UNRELATED = """
import sys

def test_it():
    assert [name for name in sys.modules if name.startswith("specconform.")] in ([], ["specconform._plugin"])
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_does_its_job_and_leaves_other_pytest_runs_alone(lab, source):
    def succeed(*command):
        done = lab.run(command=[str(word) for word in command], out=None)
        assert done.status == 0
        return done.output

    programs, package = lab.folder / "venv/bin", f"git+{ROOT.as_uri()}"
    succeed(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        succeed(programs / "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (package,) = lab.folder.glob("specconform-*.whl")
    succeed(programs / "pip", "install", "--quiet", package)

    matrix = (STORED / "upgrade/matrix.toml").read_text()
    run = lab.run("-k", "identity or acceptance", command=[programs / "specconform", "run"], matrix=matrix)
    assert (run.status, run.verdict["boots"], run.result("ngram", "identity")["verdict"]) == (0, 2, "pass")
    assert str(ROOT) not in run.output
    succeed(programs / "specconform", "run", "--replay=run", "--against=run", "--out=again")
    succeed(programs / "specconform", "report", "again")

    (lab.folder / "test_other.py").write_text(UNRELATED)
    outputs = [succeed(programs / "pytest", "-q", "test_other.py", *off) for off in ([], ["-p", "no:specconform"])]
    assert len({re.sub(r"in [\d.]+s", "", output) for output in outputs}) == 1
    assert not (lab.folder / "reports").exists()
