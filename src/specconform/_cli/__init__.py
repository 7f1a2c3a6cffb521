"""The `specconform` command."""

import argparse
import contextlib
import gc
import importlib.metadata
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from specconform._base.errors import InputError, SpecconformError
from specconform._base.folders import bundled, typed_path
from specconform._base.secrets import Redactor, ambient_secrets
from specconform._base.wording import inert
from specconform._cli import addopts
from specconform._plugin import OPTIONS
from specconform._plugin.old_verdict import withdrawn_unless_replaced

_INTERRUPTED, _BAD_INPUT = 2, 4  # as pytest has them


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, **options: Any) -> None:
        super().__init__(prog, allow_abbrev=False, **options)  # a later flag could make an abbreviation ambiguous

    def error(self, message: str) -> NoReturn:
        self.exit(_BAD_INPUT, f"{self.format_usage()}ERROR: {inert(message)}\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser("specconform", description="Gate an LLM server that uses speculative decoding.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("specconform"))
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="boot, probe and judge every case")
    run.epilog = "Anything else goes to pytest: -k, -m, -n, --junitxml, or a folder of your own tests."
    for name, (metavar, text) in OPTIONS.items():
        run.add_argument(f"--{name}", metavar=metavar, help=text)
    bisect = commands.add_parser("bisect", help="find between which two builds a finding appears or goes away")
    bisect.epilog = "Anything else goes to each run. The same command with the same --out resumes the search."
    varied = "a ${NAME} of the matrix, and at least two values for it, in order"
    bisect.add_argument("--vary", nargs="+", required=True, metavar=("NAME", "VALUE"), help=varied)
    bisect.add_argument("--finding", metavar="GLOB", help="the finding's code; default: any that fails only one end")
    bisect.add_argument("--out", metavar="DIR", help="for bisect.json and the runs; default: a new one under reports/")
    bisect.add_argument("--resume", metavar="DIR", help="the same as --out, for a folder that holds a search")
    bisect.add_argument("-k", dest="keyword", default="", metavar="EXPRESSION", help="run only these tests")
    for name in ("matrix", "against"):
        bisect.add_argument(f"--{name}", metavar=OPTIONS[name][0], help=OPTIONS[name][1])
    plan = commands.add_parser("plan", help="show the cases, their command lines and what a run would cost")
    plan.add_argument("--matrix", metavar="FILE", help=OPTIONS["matrix"][1])
    plan.add_argument("--like", metavar="RUN", help=OPTIONS["like"][1])
    plan.add_argument("--github", action="store_true", help="print the shards as a GitHub Actions job matrix")
    merge = commands.add_parser("merge", help="join shards into one run, and judge it")
    merge.add_argument("shards", nargs="+", metavar="SHARD", help="the run folder of a shard")
    for name in ("out", "against"):
        merge.add_argument(f"--{name}", metavar=OPTIONS[name][0], help=OPTIONS[name][1])
    merge.add_argument("--junitxml", metavar="FILE", help="also write the results as JUnit XML")
    suggest = commands.add_parser("suggest", help="print limits that a green run meets, to paste into the matrix")
    suggest.add_argument("--known-issues", action="store_true", help="instead, print entries that excuse a red run")
    suggest.add_argument("run", nargs="?", default="reports/latest", metavar="RUN", help="default: %(default)s")
    init = commands.add_parser("init", help="write a starter matrix, from your own server command line if you give one")
    init.add_argument("--matrix", metavar="FILE", default="specconform.toml", help="default: %(default)s")
    kinds = "a shell script, a compose file, a Kubernetes manifest or a systemd unit that starts your server"
    init.add_argument("--from", dest="source", metavar="FILE", help=kinds)
    example = "such as: vllm serve MODEL --speculative-config ..."
    init.add_argument("command_line", nargs=argparse.REMAINDER, metavar="COMMAND", help=example)
    report = commands.add_parser("report", help="make one self-contained HTML file of a run, with Allure")
    report.add_argument("run", nargs="?", default="reports/latest", metavar="RUN", help="default: %(default)s")
    report.add_argument("--out", metavar="FILE", help="default: RUN/report.html")
    report.add_argument("--history", metavar="FILE", help="a file that carries trends from one report to the next")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with _guarding_out(sys.argv[1:] if argv is None else argv):
            return _dispatch(argv)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return _INTERRUPTED


def _guarding_out(argv: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """Reads the arguments leniently, since a command that is refused for one of them judges nothing either."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("out", "against", "replay", "resume"):
        parser.add_argument(f"--{name}", nargs="?")
    given, rest = parser.parse_known_args(argv)
    here, command = Path.cwd(), rest[0] if rest else ""
    if not given.out or command not in ("run", "merge") or {"-h", "--help"}.intersection(rest):
        return contextlib.nullcontext()
    shards = [typed_path(here, word).resolve() for word in rest[1:]] if command == "merge" else []
    if typed_path(here, given.out).resolve() in shards:
        return contextlib.nullcontext()
    return withdrawn_unless_replaced(here, given.out, given.against, given.replay, given.resume)


def _dispatch(argv: Sequence[str] | None) -> int:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if rest and args.command not in ("run", "bisect"):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        if args.command == "run":
            return _run(vars(args), rest)
        if args.command == "bisect":
            return _bisect(args, rest)
        if args.command == "merge":
            return _merge(args)
        {"init": _init, "plan": _plan, "report": _report, "suggest": _suggest}[args.command](args)
    except (SpecconformError, OSError) as error:
        print(f"ERROR: {inert(Redactor(ambient_secrets()).text(str(error)))}", file=sys.stderr)
        return _BAD_INPUT if isinstance(error, InputError) else 1
    return 0


def _run(options: Mapping[str, object], rest: list[str]) -> int:
    import pytest

    gc.disable()  # for the imports; the collector turns it on again
    ours = [f"--spec-{name}={value}" for name in OPTIONS if (value := options.get(name)) is not None]
    # The suites are not the user's project: its pytest configuration and conftest files have no say here.
    isolated = ["-c", os.devnull, f"--rootdir={Path.cwd()}", f"--confcutdir={bundled()}", "--import-mode=importlib"]
    with addopts.without_selection():
        return pytest.main([str(bundled("suites")), *isolated, "-p", "no:cacheprovider", *ours, *rest])


def _bisect(args: argparse.Namespace, rest: list[str]) -> int:
    from specconform._cli.bisect import bisect

    return bisect(args, rest)


def _merge(args: argparse.Namespace) -> int:
    from specconform._cli.merge import merge

    return merge(args, _run)


def _suggest(args: argparse.Namespace) -> None:
    from specconform._cli.suggest import known_issues_for, limits_for

    print((known_issues_for if args.known_issues else limits_for)(Path(args.run)))


def _init(args: argparse.Namespace) -> None:
    from specconform._cli.init import write

    for remark in write(Path(args.matrix), args.command_line, args.source):
        print(inert(remark))
    print(f"wrote {args.matrix}; see what it would boot with: specconform plan --matrix {shlex.quote(args.matrix)}")


def _plan(args: argparse.Namespace) -> None:
    from specconform._cli.plan import describe, job_matrix

    print(job_matrix(args.matrix) if args.github else describe(args.matrix, args.like))


def _report(args: argparse.Namespace) -> None:
    from specconform._cli.report import report

    report(args)
