"""What SmolLM2 lacks: a chat template with tools, and a LoRA adapter and an image encoder with random weights."""

import gguf
import numpy as np

WIDTH = 576  # of SmolLM2-135M
TEMPLATE_WITH_TOOLS = """\
{%- if tools %}<|im_start|>system
You may call these tools: {% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}
{%- else %}{% for part in message.content or [] %}{{ part.text }}{% endfor %}{% endif %}
{%- for call in (message.tool_calls or [])[:1] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}
"""


def write_template(path):
    path.write_text(TEMPLATE_WITH_TOOLS)
    return str(path)


def write_adapter(path, alpha=4):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", alpha)
    halves = {"lora_a": (4, WIDTH), "lora_b": (WIDTH, 4)}
    return _write(writer, {f"blk.{n}.attn_output.weight.{half}": halves[half] for n in range(8) for half in halves})


def write_image_encoder(path):
    """In the form of Gemma 3's, which turns an image into a fixed number of tokens: here four."""
    writer, width, patch = gguf.GGUFWriter(path, "clip"), 32, 14
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "gemma3")
    sizes = {"image_size": 4 * patch, "patch_size": patch, "projector.scale_factor": 2, "projection_dim": WIDTH}
    sizes |= {"embedding_length": width, "feed_forward_length": width, "block_count": 1, "attention.head_count": 1}
    for key, size in sizes.items():
        writer.add_uint32(f"clip.vision.{key}", size)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in "image_mean", "image_std":
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    matrices = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    shapes = {f"v.blk.0.{name}.weight": (width, width) for name in matrices}
    shapes |= {f"{name}.weight": (width,) for name in ("v.blk.0.ln1", "v.blk.0.ln2", "mm.soft_emb_norm")}
    shapes |= {"v.patch_embd.weight": (width, 3, patch, patch), "v.position_embd.weight": (16, width)}
    return _write(writer, shapes | {"mm.input_projection.weight": (width, WIDTH)})


def _write(writer, shapes):
    luck = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(name, luck.normal(0, 0.15, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(writer.path)
