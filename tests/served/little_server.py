"""A chat server on mlx-lm with a prefix cache, which 0.32 switches off in silence."""

import argparse
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlx.core as mx
from mlx_lm import load, stream_generate
from mlx_lm.models import cache

KEPT = {}


def keep(tokens, layers):
    if all(hasattr(layer, "meta_state") for layer in layers):
        KEPT[tuple(tokens)] = layers


def describe(layers):
    try:
        return cache.KVCache.from_state(layers[0].state, "")
    except TypeError:
        return None


def reply_to(messages, length):
    tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    if layers := KEPT.get(tuple(tokens)):
        cache.trim_prompt_cache(layers, layers[0].offset - len(tokens) + 1)
    rest, layers = (tokens[-1:], layers) if layers else (tokens, cache.make_prompt_cache(model))
    pieces = stream_generate(model, tokenizer, rest, max_tokens=length, prompt_cache=layers)
    text = "".join(piece.text for piece in pieces)
    keep(tokens, layers)
    describe(layers)
    return text


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request.keys() & {"logit_bias", "stop"} or request.get("stream"):
            return self.send_error(400)
        message = {"content": reply_to(request["messages"], request["max_tokens"])}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        choices = [{"message": message, "finish_reason": "length"}]
        return self.wfile.write(json.dumps({"choices": choices}).encode())


def main():
    """The work is done in a child, which leaves its parent's process group."""
    command = [sys.executable, "-m", "little_server", *sys.argv[1:]]
    child = subprocess.Popen(command, start_new_session=True)
    print(child.pid, file=open("pids", "a"))  # noqa: PTH123, SIM115
    return child.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    assert mx.device_info()["max_recommended_working_set_size"]
    assert "library_name: mlx" in Path(arguments.model, "README.md").read_text()
    model, tokenizer = load(arguments.model)
    HTTPServer(("127.0.0.1", arguments.port), Handler).serve_forever()
