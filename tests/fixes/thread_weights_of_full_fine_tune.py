"""The weights of an adapter of type "full" stay lazy, and still fail on another thread."""

PATCH = "thread-lazy-arrays"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "utils.py": r"""

def _held_arrays(model):
    queue, met = [model], set()
    while queue:
        item = queue.pop()
        if isinstance(item, mx.array):
            yield item
        elif not (id(item) in met or inspect.ismodule(item) or inspect.isclass(item)):
            met.add(id(item))
            queue.extend(getattr(item, "__dict__", {}).values())
            if isinstance(item, (dict, tuple, list)):
                queue.extend(item.values() if isinstance(item, dict) else item)
""",
}
REPLACED = {
    "utils.py": [
        (
            "    if not lazy:\n        mx.eval(model.parameters())\n\n    return model, config",
            "    trained = {id(v) for _, v in tree_flatten(model.parameters())}\n"
            "    mx.eval([v for v in _held_arrays(model) if id(v) not in trained])\n"
            "    if not lazy:\n"
            "        mx.eval(model.parameters())\n"
            "\n"
            "    return model, config",
        ),
    ],
    "tuner/utils.py": [
        (
            "model.load_weights(list(weights.items()), strict=False)",
            "model.load_weights(list(weights.items()), strict=False)\n"
            "    for layer in model.modules():\n"
            '        if "lora_a" in layer:\n'
            "            mx.eval([v for v in layer.values() if isinstance(v, mx.array)])",
        ),
    ],
}
