import argparse
import tempfile
from pathlib import Path

from benchmarks.calibration import runs
from benchmarks.calibration.record import record
from benchmarks.calibration.tables import Tables
from specconform._base.errors import InputError

_STORED = Path(__file__).parents[2] / "tests" / "stored"
_ALSO = ("llamacpp-healthy", "llamacpp-standard", "vllm-identity", "vllm-standard", "vllm-interrupted", "vllm-whole")


def _stored() -> list[Path]:
    return [*sorted(_STORED.glob("calibration/*.tar.xz")), *(_STORED / f"{name}.tar.xz" for name in _ALSO)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="run a matrix once for each seed", epilog="The rest goes to pytest.")
    recording.add_argument("matrix", type=Path, help='with seed = "${SEED}"')
    recording.add_argument("--seeds", type=int, nargs="+", required=True, metavar="N")
    recording.add_argument("--again", type=int, default=0, metavar="N", help="repeats of each seed's timed checks")
    recording.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a run folder for each")
    tables = commands.add_parser("tables", help="print the tables, in Markdown")
    tables.add_argument("runs", type=Path, nargs="*", metavar="RUNS", help="folders or archives; default: the stored")
    tables.add_argument("--seed", type=int, default=1, metavar="N", help="of the resampling")
    tables.add_argument("--effort", type=float, default=1, metavar="X", help="multiplies the number of trials")
    return parser


def main() -> None:
    parser = _parser()
    args, rest = parser.parse_known_args()
    if args.command == "record":
        record(args.matrix, args.seeds, args.again, args.out, rest)
        return
    if rest or not args.effort > 0:
        parser.error(f"unrecognized arguments: {' '.join(rest)}" if rest else "--effort must be above 0")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            cases = runs.read(args.runs or _stored(), Path(scratch))
        except InputError as error:
            parser.error(str(error))
        for table in Tables(cases, args.seed, args.effort).all():
            print(table, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
