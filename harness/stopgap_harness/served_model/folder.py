"""Writes a script as a real llama: attention and MLP write nothing, and the head is the table."""

import json
import math
import struct
from array import array
from pathlib import Path
from typing import Any

from stopgap_harness.files import write_whole
from stopgap_harness.served_model.codes import UNLISTED, UNLISTED_LOGIT, codes_for, width_of
from stopgap_harness.served_model.script import END, OTHER_END, SCRIPT, Script
from stopgap_harness.served_model.tokenizer import tokenizer_files, vocabulary

# Tells our folder from a real model's, which must never be overwritten.
MARK = "stopgap_scripted"

_HEAD_SIZE = 64
_MLP_SIZE = 8

Tensor = tuple[tuple[int, ...], "array[float]"]


def write_model(folder: Path, script: Script = SCRIPT, **settings: Any) -> Path:
    """`settings` go into config.json."""
    ids = vocabulary(script)
    codes = {token.encode(): code for token, code in codes_for(script).items()}
    ends = [ids[END.encode()], ids[OTHER_END.encode()]]
    config = {
        MARK: True,
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": len(ids),
        "hidden_size": math.ceil(width_of(codes) / _HEAD_SIZE) * _HEAD_SIZE,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "head_dim": _HEAD_SIZE,
        "intermediate_size": _MLP_SIZE,
        "max_position_embeddings": 8192,
        "rms_norm_eps": 1e-12,
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
        "eos_token_id": ends,
    } | settings
    documents = {"config.json": config, "generation_config.json": {"eos_token_id": ends}}
    folder.mkdir(parents=True, exist_ok=True)
    for name, document in (documents | tokenizer_files(ids)).items():
        write_whole(folder / name, json.dumps(document, indent=1).encode())
    write_whole(folder / "model.safetensors", _safetensors(_weights(script, ids, codes, config)))
    return folder


def is_as_written(folder: Path) -> bool:
    """A model that was tuned or converted from ours has the mark too, but in another layout."""
    config = folder / "config.json"
    return config.is_file() and config.read_bytes().startswith(f'{{\n "{MARK}": true'.encode())


def _weights(
    script: Script,
    ids: dict[bytes, int],
    codes: dict[bytes, tuple[int, ...]],
    config: dict[str, Any],
) -> dict[str, Tensor]:
    size, width = len(ids), config["hidden_size"]
    embedding, head = _filled(0, size, width), _filled(UNLISTED_LOGIT, size, width)
    table = {last.encode(): following for last, following in script.items()}
    for last, id in ids.items():
        for dimension in codes.get(last, UNLISTED):
            embedding[1][id * width + dimension] = 1
            for token, probability in table.get(last, {END: 1.0}).items():
                head[1][ids[token.encode()] * width + dimension] = math.log(probability)
    idle = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (_HEAD_SIZE, width),
        "self_attn.k_proj": (_HEAD_SIZE, width),
        "self_attn.v_proj": (_HEAD_SIZE, width),
        "self_attn.o_proj": (width, _HEAD_SIZE),
        "mlp.gate_proj": (_MLP_SIZE, width),
        "mlp.up_proj": (_MLP_SIZE, width),
        "mlp.down_proj": (width, _MLP_SIZE),
    }
    return {
        "model.embed_tokens.weight": embedding,
        **{f"model.layers.0.{name}.weight": _filled(0, *shape) for name, shape in idle.items()},
        # The norm scales a one-hot vector by the root of its length.
        "model.norm.weight": _filled(width**-0.5, width),
        "lm_head.weight": head,
    }


def _filled(value: float, *shape: int) -> Tensor:
    return shape, array("f", [value]) * math.prod(shape)


def _safetensors(tensors: dict[str, Tensor]) -> bytes:
    """The format is a few lines, where its library would bring NumPy into every installation."""
    header: dict[str, Any] = {"__metadata__": {"format": "mlx"}}
    data = bytearray()
    for name, (shape, values) in tensors.items():
        start = len(data)
        data += values.tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    return struct.pack("<Q", len(encoded)) + encoded + data
