"""With a window of 16 that holds 12 tokens, a speculative reply of 10 still goes wrong."""

PATCH = "speculative-sliding-window"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "generate.py": """
from .models.cache import RotatingKVCache

def _speculate_within_window(speculate):
    @functools.wraps(speculate)
    def steps(prompt, model, draft_model, *args, **options):
        own = make_prompt_cache(model)
        if (given := options.get("prompt_cache")) is not None:
            own = given[: len(own)]
        need = prompt.size + options.get("max_tokens", 256) + options.get("num_draft_tokens", 2)
        windows = [c for c in own if isinstance(c, RotatingKVCache)]
        if all(c.is_trimmable() and need < c.max_size for c in windows):
            yield from speculate(prompt, model, draft_model, *args, **options)
            return
        options.pop("num_draft_tokens", None)
        said = prompt.tolist()
        try:
            for token, logprobs in generate_step(
                prompt, model, *args, **dict(options, prompt_cache=own)
            ):
                said.append(token)
                yield token, logprobs, False
        finally:
            if given is not None:
                draft_model(mx.array(said)[None], cache=given[len(own) :])
    return steps
speculative_generate_step = _speculate_within_window(speculative_generate_step)
""",
}
