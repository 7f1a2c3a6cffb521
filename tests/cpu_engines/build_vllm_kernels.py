"""Compile the CPU kernels that vLLM's wheel leaves out. Run with the Python that has vLLM installed.

vLLM's own CMake build needs oneDNN's source tree, which no package provides. Without oneDNN, vLLM falls back to
torch for matrix products.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib.metadata import version
from pathlib import Path

SITE = Path(sysconfig.get_path("purelib"))
UNITS = [
    "activation",
    "cpu_attn",
    "cpu_isa",
    "layernorm",
    "pos_encoding",
    "sampling_kernels",
    "spec_decode_utils",
    "torch_bindings",
    "utils",
]
# Attention is compiled once for each head size, at minutes apiece. SmolLM2 135M and 360M have this one.
HEAD_SIZE = 64
NOT_BUILT = """\
#include <stdexcept>
extern "C" void not_built() { throw std::runtime_error("this kernel is not part of the reduced CPU build"); }
"""


def variant() -> tuple[str, list[str]]:
    """The library that vLLM imports on this CPU, and the instruction sets to compile it for."""
    cpu = set(Path("/proc/cpuinfo").read_text().split())
    avx512 = ["avx512f", "avx512vl", "avx512bw", "avx512dq"]
    if cpu.issuperset(avx512):
        return ("_C" if "avx512_bf16" in cpu else "_C_AVX512"), avx512
    if "avx2" in cpu:
        return "_C_AVX2", ["avx2"]
    sys.exit("vLLM's CPU kernels need an x86 CPU with AVX2 or AVX-512")


def fetch_sources(work: Path) -> Path:
    release = version("vllm")
    archive = work / f"vllm-{release}.tar.gz"
    if not archive.exists():
        pip = [sys.executable, "-m", "pip"]
        needs = Path(__file__).with_name("requirements") / "vllm-source.txt"
        subprocess.run([*pip, "install", "--quiet", "--no-deps", "-r", needs], check=True)
        # An isolated build would fetch a second torch only to read the metadata.
        options = ["--quiet", "--no-deps", "--no-binary=vllm", "--no-build-isolation", "--dest", work]
        environment = os.environ | {"VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": release}
        subprocess.run([*pip, "download", *options, f"vllm=={release}"], env=environment, check=True)
    with tarfile.open(archive) as tar:
        tar.extractall(work, (each for each in tar if each.name.startswith(f"vllm-{release}/csrc/")), filter="data")
    return work / f"vllm-{release}" / "csrc"


def write_attention_dispatch(sources: Path) -> None:
    generator = runpy.run_path(str(sources / "cpu" / "generate_cpu_attn_dispatch.py"))
    generator["HEAD_DIMS_32"][:] = [HEAD_SIZE]
    generator["HEAD_DIMS_16"].clear()
    (sources / "cpu" / "cpu_attn_dispatch_generated.h").write_text(generator["generate_header_file"]())


def compile_unit(source: Path, flags: list[str]) -> Path:
    target = source.with_suffix(".o")
    if not target.exists():
        print(f"compiling {source.name}", flush=True)
        partial = source.with_suffix(".partial")  # An interrupted build resumes, so it must leave no half object.
        subprocess.run(["g++", *flags, "-c", source, "-o", partial], check=True)
        partial.rename(target)
    return target


def link(objects: list[Path], library: Path) -> None:
    torch = SITE / "torch" / "lib"
    command = ["g++", "-shared", "-fopenmp", *objects, "-o", library, f"-L{torch}", f"-Wl,-rpath,{torch}"]
    command += ["-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(command, check=True)
    # The bindings name every kernel, so the library loads only once those left out point somewhere.
    report = subprocess.run(["ldd", "-r", library], capture_output=True, text=True, check=True)
    absent = sorted(set(re.findall(r"undefined symbol: (_Z\w+)", report.stdout + report.stderr)))
    subprocess.run([*command, *(f"-Wl,--defsym={symbol}=not_built" for symbol in absent)], check=True)


def main(work: Path) -> None:
    name, instruction_sets = variant()
    installed = SITE / "vllm" / f"{name}.abi3.so"
    if installed.exists():
        return
    work /= name
    work.mkdir(parents=True, exist_ok=True)
    sources = fetch_sources(work)
    write_attention_dispatch(sources)
    (sources / "cpu" / "not_built.cpp").write_text(NOT_BUILT)

    torch = SITE / "torch" / "include"
    includes = [sources, torch, torch / "torch/csrc/api/include", sysconfig.get_path("include")]
    defines = ["VLLM_CPU_EXTENSION", "VLLM_NUMA_DISABLED", "TORCH_EXTENSION_NAME=_C", "Py_LIMITED_API=3"]
    flags = ["-std=c++20", "-O2", "-fPIC", "-fopenmp", "-w", "-mf16c", *(f"-m{each}" for each in instruction_sets)]
    flags += [f"-D{each}" for each in defines] + [f"-I{each}" for each in includes]
    objects = [compile_unit(sources / "cpu" / f"{unit}.cpp", flags) for unit in [*UNITS, "not_built"]]
    link(objects, work / installed.name)
    (work / installed.name).rename(installed)
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
