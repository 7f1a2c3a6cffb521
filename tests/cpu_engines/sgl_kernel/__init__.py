"""Stands in for SGLang's compiled CPU kernels, which are not published as a wheel."""

import torch

from . import attention, cache_slots, hashing, speculative

torch.ops.sgl_kernel.decode_attention_cpu = attention.decode
torch.ops.sgl_kernel.extend_attention_cpu = attention.extend
torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", hashing.murmur_hash32, mutates_args=())


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)

    # SGLang imports many kernels that this model never runs, so a missing one must fail only when called.
    def unavailable(*_, **__):
        raise NotImplementedError(f"the stand-in for sgl_kernel has no {name}")

    return vars(cache_slots).get(name) or vars(speculative).get(name) or unavailable


speculative.__getattr__ = __getattr__
