"""Attention over SGLang's paged cache, one request at a time. No sliding window, logit cap or quantized cache."""

import torch


def _attention(queries, keys, values, scale, hidden=None):
    """Tensors are (token, head, width); `hidden` marks which of the last keys each query may not see."""
    grouped = queries.unflatten(1, (keys.shape[1], -1)).float()
    scores = torch.einsum("qhgw,khw->hgqk", grouped, keys.float()) * scale
    if hidden is not None:
        scores[..., -hidden.shape[1] :].masked_fill_(hidden, -torch.inf)
    return torch.einsum("hgqk,khw->qhgw", scores.softmax(-1), values.float()).flatten(1, 2)


def decode(queries, keys, values, _key_scale, _value_scale, output, *rest):
    new_keys, new_values, new_slots, _scratch, slot_table, rows, lengths, scale = rest[:8]
    keys[new_slots] = new_keys.reshape(len(new_slots), *keys.shape[1:])
    values[new_slots] = new_values.reshape(len(new_slots), *values.shape[1:])
    for request, row in enumerate(rows):
        slots = slot_table[row, : lengths[request]]
        output[request] = _attention(queries[request, None], keys[slots], values[slots], scale)[0]


def extend(queries, _new_keys, _new_values, output, keys, values, _key_scale, _value_scale, *rest):
    """Prefill and verification. The caller has already stored the new keys and values."""
    slot_table, rows, lengths, counts, starts, _longest, scale, *_, trees, _causal = rest
    for request, row in enumerate(rows):
        start, count = int(starts[request]), int(counts[request])
        if trees is None:
            hidden = torch.arange(count)[:, None] < torch.arange(count)
        else:
            hidden = trees.flatten().split(count * count)[request].view(count, count).logical_not()
        slots, new = slot_table[row, : lengths[request]], slice(start, start + count)
        output[new] = _attention(queries[new], keys[slots], values[slots], scale, hidden)
