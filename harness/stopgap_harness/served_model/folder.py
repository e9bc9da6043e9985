"""Writes a script as a model folder that any server can load."""

import json
import struct
from pathlib import Path
from typing import Any

from stopgap_harness.files import write_whole
from stopgap_harness.served_model.script import END, OTHER_END, SCRIPT, Script
from stopgap_harness.served_model.tokenizer import tokenizer_files, vocabulary
from stopgap_harness.served_model.weights import Tensor, scripted_llama

# Tells our folder from a real model's, which must never be overwritten.
MARK = "stopgap_scripted"

_HEAD_SIZE = 64


def write_model(folder: Path, script: Script = SCRIPT, **settings: Any) -> Path:
    """`settings` go into config.json."""
    ids = vocabulary(script)
    ends = [ids[END.encode()], ids[OTHER_END.encode()]]
    successors = {
        ids[last.encode()]: {ids[token.encode()]: chance for token, chance in following.items()}
        for last, following in script.items()
    }
    shape, weights = scripted_llama(successors, len(ids), _HEAD_SIZE, otherwise={ends[0]: 1.0})
    config = {
        MARK: True,
        "architectures": ["LlamaForCausalLM"],
        **shape,
        "torch_dtype": "float32",
        "eos_token_id": ends,
    } | settings
    documents = {"config.json": config, "generation_config.json": {"eos_token_id": ends}}
    folder.mkdir(parents=True, exist_ok=True)
    for name, document in (documents | tokenizer_files(ids)).items():
        write_whole(folder / name, json.dumps(document, indent=1).encode())
    write_whole(folder / "model.safetensors", _safetensors(weights))
    return folder


def is_as_written(folder: Path) -> bool:
    """A model that was tuned or converted from ours has the mark too, but in another layout."""
    config = folder / "config.json"
    return config.is_file() and config.read_bytes().startswith(f'{{\n "{MARK}": true'.encode())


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
