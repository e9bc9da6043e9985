"""If another thread imported MLX, the main thread makes the same draw for ever."""

PATCH = "seed-frozen"
RELEASE = "0.31.3"
IS_WHOLE = False
APPENDED = {
    "sample_utils.py": """
import threading

def _draw(logprobs, temp):
    if threading.current_thread() is threading.main_thread():
        return categorical_sampling(logprobs, temp)
    return mx.random.categorical(logprobs * (1 / temp))
""",
}
REPLACED = {
    "sample_utils.py": [
        ("return categorical_sampling(", "return _draw("),
        (
            "@partial(mx.compile, inputs=mx.random.state, outputs=mx.random.state)\ndef apply_xtc(",
            "def apply_xtc(",
        ),
    ],
}
