"""Building and verifying draft trees: what decides acceptance goes to SGLang's own Triton kernels.

The imports are late because SGLang imports this package while its own modules are still loading.
"""


def reconstruct_indices_from_tree_mask(*arguments):
    from sglang.kernels.ops.speculative import reconstruct_tree

    reconstruct_tree.reconstruct_indices_from_tree_mask_triton(*arguments)


def build_tree_kernel_efficient_cpu(*arguments):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.sgl_build_tree_kernel_triton(*arguments)


def verify_tree_greedy_cpu(*, retrive_index, retrive_next_token, retrive_next_sibling, **tensors):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.verify_tree_greedy_triton(
        retrieve_index=retrive_index,
        retrieve_next_token=retrive_next_token,
        retrieve_next_sibling=retrive_next_sibling,
        **tensors,
    )
