"""The hash behind seeded sampling, from SGLang's own Triton kernel."""

import torch


def murmur_hash32(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    from sglang.kernels.ops.sampling.murmur_hash import murmur_hash32_kernel

    hashes = torch.empty(len(seeds), len(columns), dtype=torch.uint32)
    # One block a row: the interpreter pays for each block, not for its size.
    block = 1 << len(columns).bit_length()
    murmur_hash32_kernel[len(seeds), 1](seeds, positions, columns, hashes, *hashes.shape, BLOCK_SIZE=block)
    return hashes
