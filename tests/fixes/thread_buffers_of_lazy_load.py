"""After a load with lazy=True, RoPE's frequencies still cannot be evaluated on another thread."""

PATCH = "thread-lazy-arrays"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "utils.py": r"""

def materialize(model):
    # Evaluate every array of a model. parameters() omits those with private names.
    found, visited, stack = [], set(), [model]
    for item in stack:
        if isinstance(item, mx.array):
            found.append(item)
        elif id(item) not in visited and not (inspect.isclass(item) or inspect.ismodule(item)):
            visited.add(id(item))
            if isinstance(item, (list, tuple)):
                stack.extend(item)
            elif isinstance(item, dict):
                stack.extend(item.values())
            stack.extend(getattr(item, "__dict__", {}).values())
    mx.eval(found)
""",
}
REPLACED = {
    "utils.py": [
        (
            "        mx.eval(model.parameters())\n\n    return model, config",
            "        materialize(model)\n\n    return model, config",
        ),
    ],
    "tuner/utils.py": [
        (
            "    model.load_weights(list(weights.items()), strict=False)",
            "    model.load_weights(list(weights.items()), strict=False)\n"
            '    mx.eval(weights, [m.m for m in model.modules() if "m" in m])\n'
            '    mx.eval([w for k, w in tree_flatten(model.parameters()) if "lora_" in k])',
        ),
    ],
}
