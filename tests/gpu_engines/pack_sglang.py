"""Put SGLang 0.5.17 in one folder, for an H100 or H200 machine that has Python 3.12 and torch but no network."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLATFORMS = ("manylinux2014", "manylinux_2_17", "manylinux_2_24", "manylinux_2_27", "manylinux_2_28", "manylinux_2_34")

# With Triton attention on Hopper, text models load none of these. They are most of the size.
UNUSED = (
    "bin",
    "compressed_tensors/transform/utils/hadamards.safetensors",
    "mistral_common/data",
    "pycountry/locales",
    "sgl_kernel/flash*.so",
    "sgl_kernel/infllm_ops*.so",
    "sgl_kernel/sm100",
    "sglang/srt/*/_core.*.so",
    "xgrammar/lib/*.a",
)
LAUNCHER = """\
#!/bin/sh
root=$(cd "$(dirname "$0")/.." && pwd)
export PYTHONPATH="$root/site${PYTHONPATH:+:$PYTHONPATH}"
# Torch's own folder may be read-only, and each of a server's processes would then compile it again.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX="$root/bytecode"
export HF_HUB_OFFLINE=1 FLASHINFER_NO_DOWNLOAD=1
export SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo
# FlashInfer's other norm needs CuTe DSL, which is not packed.
export FLASHINFER_USE_CUDA_NORM=1 SGLANG_ENABLE_JIT_DEEPGEMM=0
exec python3 ARGUMENTS"$@"
"""
# Left to a server, these two cost minutes whenever its caches are empty.
PREBUILD = """\
import shutil
from flashinfer.jit.norm import gen_norm_module
from flashinfer.jit.sampling import gen_sampling_module
for kernels in gen_norm_module(), gen_sampling_module():
    kernels.build(verbose=False)
    kernels.aot_path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(kernels.jit_library_path, kernels.aot_path)
"""
PROGRAMS = {
    "sglang": "-c 'from sglang.cli.main import main; main()' ",
    "sglang-python": "",
    "sglang-prebuild": f"-c '{PREBUILD}' ",
}


def install(site: Path) -> None:
    target = ["--python-version=3.12", *(f"--platform={name}_x86_64" for name in PLATFORMS), f"--target={site}"]
    wheels = ["--no-deps", "--only-binary=:all:", "--requirement", str(HERE / "sglang-requirements.txt")]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *target, *wheels], check=True)
    for path in [path for pattern in UNUSED for path in site.glob(pattern)]:
        (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    subprocess.run(["strip", "--strip-debug", *site.glob("xgrammar/*.so")], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, which can be moved afterwards")
    if (folder := parser.parse_args().folder).exists():
        parser.error(f"{folder} exists already")
    install(folder / "site")
    (folder / "bin").mkdir()
    for name, arguments in PROGRAMS.items():
        (program := folder / "bin" / name).write_text(LAUNCHER.replace("ARGUMENTS", arguments))
        program.chmod(0o755)


if __name__ == "__main__":
    main()
