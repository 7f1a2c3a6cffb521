"""`specconform report`: one HTML file of a run."""

import argparse
import signal
import sys
from pathlib import Path

from specconform._base.progress import ProgressLog
from specconform._evidence.folder import RunFolder
from specconform._report.html import build_html


def report(args: argparse.Namespace) -> None:
    folder = RunFolder(Path(args.run))
    folder.manifest()
    verdict, progress = folder.verdict(), ProgressLog(sys.stderr.write)
    output = Path(args.out or folder.path / "report.html")
    title = f"specconform: {verdict.verdict.upper() if verdict else 'NO VERDICT'}"
    title += " (partial)" if verdict and verdict.selection.partial else ""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Allure is stopped too
    history = args.history and Path(args.history)
    with progress.ticking():
        build_html(folder.allure_results, output, title=title, history=history, progress=progress)
    print(output)
