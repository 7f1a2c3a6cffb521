"""Ask an engine whether it accepts command lines, without starting it or loading weights.

Run with the engine's own Python. Each line of input is a JSON list of the arguments after `serve`. Each line of
output is {"accepted", "stage", "error"}, where the stage is the last one tried: "parse", then "config".
"""

import argparse
import contextlib
import io
import json
import os
import sys
from collections.abc import Callable

Steps = tuple[Callable[[list[str]], object], Callable[[object], object]]


def vllm_steps() -> Steps:
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="vllm")
    command.subparser_init(parser.add_subparsers(dest="subparser"))

    def parse(argv: list[str]) -> argparse.Namespace:
        arguments = parser.parse_args(["serve", *argv])
        arguments.model = arguments.model_tag or arguments.model
        command.validate(arguments)
        return arguments

    return parse, lambda arguments: AsyncEngineArgs.from_cli_args(arguments).create_engine_config()


def sglang_steps() -> Steps:
    from sglang.cli.serve import _normalize_positional_model_path
    from sglang.srt.server_args import prepare_server_args

    def configure(arguments) -> None:
        arguments.resolve_once()
        arguments.check_server_args()

    return lambda argv: prepare_server_args(_normalize_positional_model_path(argv)[0]), configure


def judge(argv: list[str], steps: Steps) -> dict:
    parse, configure = steps
    stage, error, complaints = "parse", None, io.StringIO()
    environment = dict(os.environ)
    try:
        with contextlib.redirect_stderr(complaints):
            arguments = parse(argv)
        stage = "config"
        configure(arguments)
    except SystemExit as stop:
        # argparse prints its usage, then the reason, and exits.
        error = complaints.getvalue().split(": error: ", 1)[-1].strip() or f"exit status {stop.code}"
    except Exception as refusal:
        error = f"{type(refusal).__name__}: {refusal}"
    finally:
        # Both engines record decisions in the environment, which would reach the next command line.
        os.environ.clear()
        os.environ.update(environment)
    return {"accepted": error is None, "stage": stage, "error": error}


def main() -> None:
    engines = {"vllm": vllm_steps, "sglang": sglang_steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=engines)
    engine = parser.parse_args().engine
    # The engines log to standard output, which must carry only verdicts.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as verdicts:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        steps = engines[engine]()
        for line in filter(str.strip, sys.stdin):
            print(json.dumps(judge(json.loads(line), steps)), file=verdicts, flush=True)


if __name__ == "__main__":
    main()
