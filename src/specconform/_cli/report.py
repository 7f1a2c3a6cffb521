"""`specconform report`: one HTML file of a run."""

import argparse
import signal
import sys
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.progress import ProgressLog
from specconform._evidence.folder import RunFolder, outcome_of
from specconform._report.html import build_html
from specconform.checks._shared.comparison import recorded_matrix
from specconform.checks._shared.reporting import FinishedRun


def report(args: argparse.Namespace) -> None:
    folder = RunFolder(Path(args.run))
    manifest, verdict, progress = folder.manifest(), folder.verdict(), ProgressLog(sys.stderr.write)
    output = Path(args.out or folder.path / "report.html")
    title = f"specconform: {outcome_of(verdict) if verdict else 'NO VERDICT'}"
    try:
        run = FinishedRun(recorded_matrix(manifest), manifest, verdict, folder.servers()) if verdict else None
    except InputError as error:  # for example, a check's plugin is not installed here
        run = None
        progress(f"the report shows only the tests, without the decision beside them: {error}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Allure is stopped too
    history = args.history and Path(args.history)
    with progress.ticking():
        build_html(folder.allure_results, output, title=title, history=history, progress=progress, run=run)
    print(output)
