"""Writes tiny models that any server can load, and whose replies depend on all of their context."""

import json
import string
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

from stopgap_harness.kit.models.small import small_config
from stopgap_harness.kit.models.weights import build
from stopgap_harness.served_model.tokenizer import tokenizer_files
from stopgap_harness.worker.session import Session

# Servers look for ChatML's markers to find where a message ends.
_CONTROL = ("<|im_end|>", "<|im_start|>", "<|endoftext|>")
_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_IDS = {bytes([byte]): byte for byte in range(256)}
_IDS |= {token.encode(): 256 + at for at, token in enumerate(_CONTROL)}
_VOCABULARY = 320
# Some servers load only a folder whose model card says that it is for MLX.
_CARD = "---\nlibrary_name: mlx\npipeline_tag: text-generation\ntags:\n- mlx\n---\n"


def write_models(session: Session) -> None:
    for folder in session.cases or ():
        session.events.begin([folder])
        _write(Path(folder), **session.task[folder])
        session.events.finish(folder, {})


def _write(folder: Path, arch: str, real: dict[str, Any] | None) -> None:
    config = small_config(arch, real)
    inner = config.get("text_config", config)
    inner |= {"vocab_size": _VOCABULARY, "max_position_embeddings": 32768}
    if "head_dim" in inner and arch in ("llama", "qwen3_next"):
        inner["head_dim"] = 64  # A server's quantized cache takes no narrower one.
    for each in (config, inner):
        each |= {"tie_word_embeddings": False, "eos_token_id": _IDS[_CONTROL[0].encode()]}
    built = tree_flatten(build(arch, config).parameters())
    weights = {name: _tuned(name, weight) for name, weight in built}
    folder.mkdir(parents=True, exist_ok=True)
    mx.save_safetensors(f"{folder}/model.safetensors", weights, {"format": "mlx"})
    documents = {"config.json": config} | tokenizer_files(_IDS, _CONTROL, _TEMPLATE)
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    (folder / "README.md").write_text(_CARD)


def _tuned(name: str, weight: Any) -> Any:
    if name.endswith("lm_head.weight"):  # Only letters, so a reply encodes back to its tokens.
        letters = [chr(id) in string.ascii_lowercase for id in range(_VOCABULARY)]
        return weight * mx.array(letters)[:, None]
    if name.endswith("A_log"):  # Or a recurrent layer forgets within a few tokens.
        return mx.full(weight.shape, -5.0)
    # Sharp attention, which a wrong cache would send elsewhere.
    return weight * 12 if name.endswith(("k_proj.weight", "k_norm.weight")) else weight
