"""Write <engine>-<version>.json: the flags, keys, routes and metrics that each supported release declares.

Nested keys are dotted paths, with lists left out: choices.token_ids, meta_info.spec_verify_ct.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import textwrap
import zipfile
from pathlib import Path

import sglang_names
import vllm_names
from wheel_source import Wheel

READERS = {"vllm": vllm_names.names, "sglang": sglang_names.names}
VERSIONS = {
    "vllm": "0.23.0 0.24.0 0.25.1 0.26.0 0.27.1 0.28.0 0.29.0 0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0",
    "sglang": "0.5.17 0.5.18 0.5.19 0.5.20 0.5.21 0.5.22 0.5.23 1.0.1",
}
RELEASES = [f"{engine}-{version}" for engine, versions in VERSIONS.items() for version in versions.split()]
# Fixed, so that every machine reads the same wheel.
TARGET = ["--python-version=3.11", *(f"--platform=manylinux_2_{minor}_x86_64" for minor in range(24, 40))]


def read(engine: str, version: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:", *TARGET, "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, f"{engine}=={version}"], check=True)
        (path,) = Path(folder).glob("*.whl")
        with zipfile.ZipFile(path) as archive:
            return READERS[engine](Wheel(archive, engine))


def render(value: dict | set[str], indent: str = "") -> str:
    """Sorted JSON with lists filled to the line: a name a line would run to thousands of lines a release."""
    inner = indent + " "
    if isinstance(value, dict):
        entries = (f"{inner}{json.dumps(key)}: {render(value[key], inner)}" for key in sorted(value))
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    return f"\n{inner}".join(textwrap.wrap(json.dumps(sorted(value)), 120, break_on_hyphens=False))


def empty_sections(names: dict) -> list[str]:
    return [key for key, value in names.items() if not value or (isinstance(value, dict) and empty_sections(value))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="*", default=RELEASES, help="such as vllm-0.35.0; by default, all")
    for release in parser.parse_args().releases:
        engine, _, version = release.partition("-")
        if engine not in READERS or not version:
            parser.error(f"{release!r} is neither vllm-VERSION nor sglang-VERSION")
        names = read(engine, version)
        if empty := empty_sections(names):
            sys.exit(f"{release}: found nothing for {', '.join(empty)}; the engine has moved those declarations")
        names.setdefault("speculative_keys", set())  # SGLang is configured by flags alone.
        Path(__file__).with_name(f"{release}.json").write_text(render(names) + "\n")
        print(release, flush=True)


if __name__ == "__main__":
    main()
