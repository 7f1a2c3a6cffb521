import argparse
from pathlib import Path

from benchmarks.calibration.record import record


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibration", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="run a matrix once for each seed", epilog="The rest goes to pytest.")
    recording.add_argument("matrix", type=Path, help='with seed = "${SEED}"')
    recording.add_argument("--seeds", type=int, nargs="+", required=True, metavar="N")
    recording.add_argument("--again", type=int, default=0, metavar="N", help="repeats of each seed's timed checks")
    recording.add_argument("--out", type=Path, required=True, metavar="DIR", help="gets a run folder for each")
    args, rest = parser.parse_known_args()
    record(args.matrix, args.seeds, args.again, args.out, rest)


if __name__ == "__main__":
    main()
