"""EAGLE3, DFlash and DSpark heads, with the weight names and config keys that vLLM and SGLang load.

A head drafts from an anchor: the index of the last token that the target chose. The target has not yet read that token,
so a head sees the target's features before the anchor, and the anchor's own embedding. Drafts are teacher-forced: each
is given the true tokens before it, as an accepted draft would have been.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

ROPE_THETA = 10_000.0
NORM_EPS = 1e-6
BLOCK_LAYERS = 2
MARKOV_RANK = 128


def feature_layers(target_config) -> tuple[int, int, int]:
    """The layers whose inputs a head reads. Both engines take these for EAGLE3 if its config names none."""
    layers = target_config.num_hidden_layers
    return 2, layers // 2, layers - 3


def ahead(values: Tensor, anchors: Tensor, offsets: range) -> Tensor:
    """values[row, anchor + offset], as [row, anchor, offset, ...]."""
    rows = torch.arange(len(values), device=values.device)[:, None, None]
    return values[rows, anchors[..., None] + torch.arange(offsets.start, offsets.stop, device=values.device)]


def linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


class Norm(nn.RMSNorm):
    def __init__(self, size: int):
        super().__init__(size, eps=NORM_EPS)

    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden.float())


def rotate(vectors: Tensor, positions: Tensor) -> Tensor:
    """NeoX-style rotary embedding of [row, head, token, size] at [row, token]."""
    first, second = vectors.float().chunk(2, -1)
    half = first.shape[-1]
    angles = positions[:, None, :, None] * ROPE_THETA ** (-torch.arange(half, device=vectors.device) / half)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self, config, inputs: int, qk_norm: bool):
        super().__init__()
        self.head_dim = size = config.head_dim
        self.group = config.num_attention_heads // config.num_key_value_heads
        self.q_proj = linear(inputs, config.num_attention_heads * size)
        self.k_proj = linear(inputs, config.num_key_value_heads * size)
        self.v_proj = linear(inputs, config.num_key_value_heads * size)
        self.o_proj = linear(config.num_attention_heads * size, config.hidden_size)
        self.q_norm, self.k_norm = (Norm(size) if qk_norm else nn.Identity() for _ in range(2))

    def _split(self, projected: Tensor) -> Tensor:
        return projected.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)

    def cache(self, hidden: Tensor, positions: Tensor) -> Tensor:
        """Keys and values, stacked."""
        keys = rotate(self.k_norm(self._split(self.k_proj(hidden))), positions)
        return torch.stack([keys, self._split(self.v_proj(hidden)).float()])

    def forward(self, hidden: Tensor, positions: Tensor, caches: list[Tensor], visible: list[Tensor]) -> Tensor:
        queries = rotate(self.q_norm(self._split(self.q_proj(hidden))), positions)
        keys, values = torch.cat(caches, -2).repeat_interleave(self.group, 2)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, torch.cat(visible, -1)[:, None])
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, config, inputs: int, qk_norm: bool):
        super().__init__()
        size, wide = config.hidden_size, 4 * config.hidden_size
        self.self_attn = Attention(config, inputs, qk_norm)
        self.input_layernorm, self.post_attention_layernorm = Norm(size), Norm(size)
        self.mlp = nn.ModuleDict(
            {"gate_proj": linear(size, wide), "up_proj": linear(size, wide), "down_proj": linear(wide, size)}
        )

    def feed_forward(self, hidden: Tensor) -> Tensor:
        normed, mlp = self.post_attention_layernorm(hidden), self.mlp
        return hidden + mlp.down_proj(functional.silu(mlp.gate_proj(normed)) * mlp.up_proj(normed))


class Head(nn.Module):
    """`forward(features, tokens, anchors, k)` gives the logits of the k tokens after each anchor."""

    def __init__(self, target, mask_token: int, feature_scale: Tensor):
        super().__init__()
        self.config, self.mask_token = target.config, mask_token
        shared = {
            "embedding": target.get_input_embeddings().weight,
            "unembedding": target.get_output_embeddings().weight,
            # A few channels are a hundred times the rest. Training sees them levelled; `save` folds that into fc.
            "feature_scale": feature_scale,
        }
        for name, tensor in shared.items():
            self.register_buffer(name, tensor.detach(), persistent=False)
        self.fc = linear(len(feature_scale), self.config.hidden_size)
        self.norm = Norm(self.config.hidden_size)

    def _context(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The projected features, and their positions."""
        return self.fc(features * self.feature_scale), torch.arange(features.shape[1], device=features.device)[None]

    def _logits(self, hidden: Tensor) -> Tensor:
        return functional.linear(self.norm(hidden), self.unembedding)

    def _weights(self) -> dict[str, Tensor]:
        return self.state_dict() | {"fc.weight": self.fc.weight.detach() * self.feature_scale}

    def _own_config(self, k: int) -> dict:
        raise NotImplementedError

    def save(self, folder: Path, k: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        weights = {name: tensor.to("cpu", torch.bfloat16).contiguous() for name, tensor in self._weights().items()}
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
        sizes = ("hidden_size", "head_dim", "num_attention_heads", "num_key_value_heads", "vocab_size")
        config = {key: getattr(self.config, key) for key in (*sizes, "max_position_embeddings")} | {
            "intermediate_size": 4 * self.config.hidden_size,
            "hidden_act": "silu",
            "rms_norm_eps": NORM_EPS,
            "rope_theta": ROPE_THETA,
            "tie_word_embeddings": False,
            "dtype": "bfloat16",
        }
        (folder / "config.json").write_text(json.dumps(config | self._own_config(k), indent=2) + "\n")


class Eagle3(Head):
    """Position p pairs the features of token p with the embedding of token p + 1, and predicts token p + 2."""

    def __init__(self, target, mask_token: int, feature_scale: Tensor):
        super().__init__(target, mask_token, feature_scale)
        self.midlayer = Layer(self.config, 2 * self.config.hidden_size, qk_norm=False)
        self.midlayer.hidden_norm = Norm(self.config.hidden_size)

    def _paired(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        return torch.cat([self.midlayer.input_layernorm(self.embedding[tokens]), self.midlayer.hidden_norm(hidden)], -1)

    def forward(self, features: Tensor, tokens: Tensor, anchors: Tensor, k: int) -> Tensor:
        attention = self.midlayer.self_attn
        context, positions = self._context(features[:, :-1])
        caches = [attention.cache(self._paired(tokens[:, 1:], context), positions)]
        visible = [positions[:, None] < anchors[..., None] - 1]
        own_draft = torch.eye(anchors.shape[1], dtype=torch.bool, device=anchors.device).expand(len(anchors), -1, -1)
        hidden, steps = ahead(context, anchors, range(-1, 0))[:, :, 0].float(), []
        for step in range(k):
            paired, at = self._paired(tokens.gather(1, anchors + step), hidden), anchors + step - 1
            caches.append(attention.cache(paired, at))
            visible.append(own_draft)
            # The next step gets this output, before the final norm, in place of the target's features.
            hidden = self.midlayer.feed_forward(hidden + attention(paired, at, caches, visible))
            steps.append(hidden)
        return self._logits(torch.stack(steps, 2))

    def _weights(self) -> dict[str, Tensor]:
        return super()._weights() | {"lm_head.weight": self.unembedding}

    def _own_config(self, k: int) -> dict:
        # No layer ids: SGLang adds one to those of `eagle_config`, and vLLM does not.
        return {
            "architectures": ["LlamaForCausalLMEagle3"],
            "model_type": "llama",
            "num_hidden_layers": 1,
            "draft_vocab_size": self.config.vocab_size,
        }


class DFlash(Head):
    """One pass over the anchor and k mask tokens, which all see each other. Each mask predicts its own position."""

    def __init__(self, target, mask_token: int, feature_scale: Tensor):
        super().__init__(target, mask_token, feature_scale)
        size = self.config.hidden_size
        self.layers = nn.ModuleList(Layer(self.config, size, qk_norm=True) for _ in range(BLOCK_LAYERS))
        self.hidden_norm = Norm(size)

    def _block(self, features: Tensor, tokens: Tensor, anchors: Tensor, length: int) -> Tensor:
        context, positions = self._context(features)
        context = self.hidden_norm(context)
        offsets = torch.arange(length, device=anchors.device)
        block = torch.where(offsets == 0, tokens.gather(1, anchors)[..., None], self.mask_token).flatten(1)
        at = (anchors[..., None] + offsets).flatten(1)
        owner = torch.arange(anchors.shape[1], device=anchors.device).repeat_interleave(length)
        visible = [positions[:, None] < anchors[:, owner, None], (owner[:, None] == owner).expand(len(anchors), -1, -1)]
        hidden = self.embedding[block].float()
        for layer in self.layers:
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            caches = [attention.cache(context, positions), attention.cache(normed, at)]
            hidden = layer.feed_forward(hidden + attention(normed, at, caches, visible))
        return hidden.unflatten(1, (-1, length))

    def forward(self, features: Tensor, tokens: Tensor, anchors: Tensor, k: int) -> Tensor:
        return self._logits(self._block(features, tokens, anchors, k + 1)[:, :, 1:])

    def _own_config(self, k: int) -> dict:
        # These ids name the layer whose output is read.
        layer_ids = [layer - 1 for layer in feature_layers(self.config)]
        return {
            "architectures": ["DFlashDraftModel"],
            "model_type": "qwen3",
            "num_hidden_layers": BLOCK_LAYERS,
            "num_target_layers": self.config.num_hidden_layers,
            "block_size": k + 1,
            "dflash_config": {"mask_token_id": self.mask_token, "target_layer_ids": layer_ids},
        }


class DSpark(DFlash):
    """The anchor and k - 1 masks each predict the next position, and the token before a draft biases its logits."""

    def __init__(self, target, mask_token: int, feature_scale: Tensor):
        super().__init__(target, mask_token, feature_scale)
        vocabulary = self.config.vocab_size
        self.markov_head = nn.ModuleDict(
            {"markov_w1": nn.Embedding(vocabulary, MARKOV_RANK), "markov_w2": linear(MARKOV_RANK, vocabulary)}
        )
        nn.init.normal_(self.markov_head.markov_w1.weight, std=0.1)

    def forward(self, features: Tensor, tokens: Tensor, anchors: Tensor, k: int) -> Tensor:
        bias = self.markov_head.markov_w2(self.markov_head.markov_w1(ahead(tokens, anchors, range(k))))
        return self._logits(self._block(features, tokens, anchors, k)) + bias

    def _own_config(self, k: int) -> dict:
        return super()._own_config(k) | {
            "architectures": ["Qwen3DSparkModel"],
            "block_size": k,
            "markov_rank": MARKOV_RANK,
            "markov_head_type": "vanilla",
            "enable_confidence_head": False,
        }


HEADS = {"eagle3": Eagle3, "dflash": DFlash, "dspark": DSpark}
