"""Index bookkeeping between a request's positions and its slots in the key-value cache."""

import ctypes

import torch


def _cells(rows, starts, ends):
    """Index of columns start..end of each row, one request after another."""
    columns = torch.cat([torch.arange(start, end) for start, end in zip(starts, ends, strict=True)])
    return rows.repeat_interleave(ends - starts), columns


def assign_req_to_token_pool_cpu(rows, slot_table, starts, ends, slots, _width):
    cells = _cells(rows, starts, ends)
    slot_table[cells] = slots[: len(cells[0])].to(slot_table.dtype)


def assign_extend_cache_locs_cpu(rows, slot_table, starts, ends, slots, _width):
    found = slot_table[_cells(rows, starts, ends)]
    slots[: len(found)] = found


def assign_draft_cache_locs_contiguous_cpu(rows, slot_table, lengths, slots, width, branches, steps):
    assign_extend_cache_locs_cpu(rows, slot_table, lengths, lengths + branches * steps, slots, width)


def build_draft_decode_metadata_cpu(slot_table, rows, _lengths, branches, _steps, _width):
    if branches != 1:
        raise NotImplementedError("the stand-in for sgl_kernel needs --speculative-eagle-topk 1")
    return slot_table.index_select(0, rows)


def fill_bonus_tokens_cpu(accepted, counts, bonus, stride):
    for request, count in enumerate(counts.tolist()):
        bonus[request] = accepted.flatten()[request * stride + count - 1]


def fill_accept_out_cache_loc_cpu(accepted, slots, accepted_slots):
    indices = accepted.masked_select(accepted != -1)
    accepted_slots[: len(indices)] = slots[indices]


def copy_all_layer_kv_cache_cpu(addresses, slot_sizes, targets, sources):
    if not len(targets):
        return
    count = int(max(targets.max(), sources.max())) + 1
    # SGLang passes each layer's buffer as a bare address.
    for address, size in zip(addresses.tolist(), slot_sizes.tolist(), strict=True):
        memory = (ctypes.c_char * (count * size)).from_address(address)
        layer = torch.frombuffer(memory, dtype=torch.uint8).view(count, size)
        layer[targets] = layer[sources]
