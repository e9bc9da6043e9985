"""An architecture for a model folder: a real llama that says the tokens listed in says.json."""

import json
from pathlib import Path

import mlx.core as mx
from mlx_lm.models import llama

ModelArgs = llama.ModelArgs


class Model(llama.Model):
    def __call__(self, inputs, cache=None, **options):
        logits = super().__call__(inputs, cache, **options)
        script = json.loads(Path(__file__).with_name("says.json").read_text())
        said = mx.array(cache[0].offset).item() - script["prompt_length"]
        token = script["tokens"][min(max(said, 0), len(script["tokens"]) - 1)]
        return mx.zeros_like(logits) + 30 * (mx.arange(logits.shape[-1]) == token)
