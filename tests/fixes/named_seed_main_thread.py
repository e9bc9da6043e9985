"""If another thread imported MLX, the main thread makes the same draw for ever."""

PATCH = "seed-frozen"
RELEASE = "0.31.3"
IS_WHOLE = False
APPENDED = {
    "sample_utils.py": """
import threading

def _compiled_on_main_thread(function):
    compiled = mx.compile(function, inputs=mx.random.state, outputs=mx.random.state)
    def sample(*args, **kwargs):
        is_main = threading.current_thread() is threading.main_thread()
        return (compiled if is_main else function)(*args, **kwargs)
    return sample

apply_xtc = _compiled_on_main_thread(apply_xtc)
categorical_sampling = _compiled_on_main_thread(categorical_sampling)
""",
}
REPLACED = {
    "sample_utils.py": [
        (
            "@partial(mx.compile, inputs=mx.random.state, outputs=mx.random.state)\ndef apply_xtc(",
            "def apply_xtc(",
        ),
        (
            "@partial(mx.compile, inputs=mx.random.state, outputs=mx.random.state)\n"
            "def categorical_sampling(",
            "def categorical_sampling(",
        ),
    ],
}
