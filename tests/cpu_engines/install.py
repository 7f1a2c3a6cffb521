"""Install vLLM and SGLang so that they serve a small model on an x86 CPU. Running it again changes nothing."""

import argparse
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
TORCH = "torch==2.13.0"

SHARED_ENVIRONMENT = """\
export DO_NOT_TRACK=1 HF_HUB_DISABLE_TELEMETRY=1 GLOO_SOCKET_IFNAME=lo TRITON_INTERPRET=1
export OMP_NUM_THREADS="${OMP_NUM_THREADS:-1}"
# With no device visible, vLLM accepts a Triton that has no driver.
export CUDA_VISIBLE_DEVICES=
# Nothing is compiled at install time, and each boot would otherwise compile thousands of modules again.
unset PYTHONDONTWRITEBYTECODE
"""
ENVIRONMENT = {
    "vllm": """\
export VLLM_TARGET_DEVICE=cpu VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_ENABLE_V1_MULTIPROCESSING=0
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 VLLM_LOOPBACK_IP=127.0.0.1
""",
    "sglang": """\
export SGLANG_USE_CPU_ENGINE=1 SGLANG_HOST_IP=127.0.0.1 TORCHDYNAMO_DISABLE=1 MAX_JOBS=1
# Torch's TCP rendezvous listens on every interface, whatever host it is given.
export SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE="file://$(mktemp -u)"
""",
}

# File in site-packages, the text to replace, and its replacement.
EDITS = {
    "vllm": [
        # The interpreter cannot run the top-k and top-p kernel. This selects vLLM's torch version of it.
        (
            "vllm/v1/sample/ops/topk_topp_sampler.py",
            "if HAS_TRITON:\n        return apply_top_k_top_p_triton(",
            "if False:\n        return apply_top_k_top_p_triton(",
        ),
        # The interpreter pays for each tile, not for its size, so these walk the vocabulary in wider ones.
        ("vllm/v1/worker/gpu/sample/logprob.py", "BLOCK_SIZE=1024,", "BLOCK_SIZE=16384,"),
        ("vllm/v1/worker/gpu/sample/gumbel.py", "BLOCK_SIZE = 1024", "BLOCK_SIZE = 16384"),
        ("vllm/v1/worker/gpu/spec_decode/rejection_sampler_utils.py", "BLOCK_SIZE = 1024", "BLOCK_SIZE = 16384"),
    ],
    "sglang": [
        # Only the AMX backend can verify drafts on a CPU, and its stand-in kernels need no AMX.
        (
            "sglang/srt/arg_groups/overrides.py",
            'view.device == "cpu"\n        and not get_platform().has_amx',
            'view.device == "cpu"\n        and False',
        ),
        # A torchvision built for CUDA cannot load its operators beside a CPU torch. Text models use none.
        (
            "torchvision/__init__.py",
            "import (\n    _autograd_registrations,\n    _meta_registrations,\n    datasets,",
            "import (\n    datasets,",
        ),
    ],
}


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def install_packages(engine: str, home: Path) -> None:
    requirements = HERE / "requirements" / f"{engine}.txt"
    wanted, record = f"{TORCH}\n{requirements.read_text()}", home / "installed.txt"
    if record.exists() and record.read_text() == wanted:
        return
    # Starting afresh also drops kernels that were compiled for other versions.
    venv.create(home, clear=True, symlinks=True, with_pip=True)
    pip = [home / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*pip, TORCH)
    run(*pip, "--no-deps", "--requirement", requirements)
    record.write_text(wanted)


def edit(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    if text.count(old) == 1:
        path.write_text(text.replace(old, new))
    elif new not in text:
        sys.exit(f"{path} is not the version that this installer knows how to edit")


def write_wrapper(path: Path, engine: str, program: Path) -> None:
    search_path = f'export PATH={shlex.quote(str(program.parent))}:"$PATH"\n'
    launch = f'exec {shlex.quote(str(program))} "$@"\n'
    path.parent.mkdir(exist_ok=True)
    path.write_text("#!/bin/sh\n" + SHARED_ENVIRONMENT + ENVIRONMENT[engine] + search_path + launch)
    path.chmod(0o755)


def install(engine: str, directory: Path) -> None:
    home = directory / engine
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    install_packages(engine, home)
    for name, old, new in EDITS[engine]:
        edit(site / name, old, new)
    if engine == "vllm":
        run("nice", home / "bin" / "python", HERE / "build_vllm_kernels.py", directory / "build")
    else:
        shutil.copytree(HERE / "sgl_kernel", site / "sgl_kernel", dirs_exist_ok=True)
    write_wrapper(directory / "bin" / engine, engine, home / "bin" / engine)
    write_wrapper(directory / "bin" / f"{engine}-python", engine, home / "bin" / "python")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where to install; the wrappers go in its bin/")
    parser.add_argument("--only", choices=ENVIRONMENT, help="install one engine instead of both")
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    for engine in [arguments.only] if arguments.only else ENVIRONMENT:
        print(f"installing {engine}", flush=True)
        install(engine, directory)
        print(f"ready: {directory / 'bin' / engine}")


if __name__ == "__main__":
    main()
