"""Makes the README's picture from a stored run: python docs/report_picture.py"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SPECCONFORM = [sys.executable, "-m", "specconform"]


def screenshot(report: Path) -> bytes:
    sys.path.insert(0, str(ROOT / "tests"))
    from browser import open_html

    with open_html(report) as visit:
        visit.page.get_by_test_id("tree-leaf").first.wait_for()
        visit.page.locator("#allure-app-loader").wait_for(state="hidden")
        visit.page.evaluate("document.fonts.ready")
        return bytes(visit.page.screenshot(animations="disabled"))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(ROOT / "tests" / "stored" / "upgrade" / "builds.tar.xz") as archive:
            archive.extractall(scratch, filter="data")
        replay = ["run", "--replay=upgrade/builds/8646", "--against=upgrade/builds/9222", "--out=run"]
        subprocess.run([*SPECCONFORM, *replay], cwd=scratch, check=False)  # it is red
        subprocess.run([*SPECCONFORM, "report", "run"], cwd=scratch, check=True)
        (ROOT / "docs" / "report.png").write_bytes(screenshot(Path(scratch, "run", "report.html")))


if __name__ == "__main__":
    main()
