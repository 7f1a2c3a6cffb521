"""`specconform merge`: joins shards into one run, and judges it."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from specconform._base.errors import InputError
from specconform._base.folders import typed_path
from specconform._evidence.folder import RunFolder
from specconform._runner import run, shards
from specconform._runner.options import Options


def merge(args: argparse.Namespace, judge: Callable[[Mapping[str, object], list[str]], int]) -> int:
    paths = list(dict.fromkeys(typed_path(Path.cwd(), path).resolve() for path in args.shards))
    given = args.out or None, args.against
    out, against = (None if path is None else typed_path(Path.cwd(), path).resolve() for path in given)
    if out in paths:
        raise InputError(f"{out}: is one of the shards; give --out another folder")
    with tempfile.TemporaryDirectory(prefix="specconform-merge-") as joined:
        try:
            shards.join(paths, RunFolder(Path(joined)), compared=against is not None)
        except InputError as error:
            folder, _ = run.open_folder(Options(here=Path.cwd(), out=out, against=against))
            run.refuse(folder, error)
            raise
        junit = [f"--junitxml={args.junitxml}"] if args.junitxml else []
        return judge({"replay": joined, "out": out, "against": against}, junit)
