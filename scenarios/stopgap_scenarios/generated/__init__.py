"""Generated inputs, on which the harness compares stock and patched.

Each module is one family of inputs, about one fault. It has two functions:

`inputs(chance)` yields JSON objects, drawn from a seeded `random.Random`.
`observe(**input)` runs one on mlx-lm. It judges with `expect`, by a rule that needs no stored
answer, and returns whatever else a client relies on, as JSON. Where stock's own answer is the
measure, it returns a `Delivered`.
"""

# A patch is compared on a family if it names a scenario that matches one of these.
FAMILIES = {
    "batch_rows": [
        "thinking-budget-*",
        "sampler-order",
        "grammar-order",
        "batch-churn",
        "server-processor-order",
    ],
    "processor_slots": ["mixed-processor-slots*", "batch-churn-prefill"],
    "stop_matches": ["stop-*"],
    "xtc_rows": ["xtc-batch-*", "xtc-*-shared"],
    "threaded_sampling": ["seed-frozen*"],
    "xtc_replies": [
        "server-xtc-shift",
        "server-xtc-beside",
        "server-xtc-spared",
        "server-xtc-seed",
    ],
    "xtc_fields": ["server-xtc-validation", "server-xtc-probability", "server-xtc-whole-numbers"],
    "request_fields": ["server-survives-bad-request", "server-names-bad-field"],
    "reply_text": ["server-stop-*", "server-marker-retokenized", "server-trailing-space"],
    "reply_endings": ["server-held-back-text"],
    "logprobs": ["server-logprobs-token"],
    "cache_hits": ["server-exact-cache-hit"],
    "failed_steps": ["server-*-failed-step", "server-health-*"],
    "padding_tokens": ["server-survives-padding-token"],
    "window_speculation": ["speculative-sliding-*"],
    "speculation_caches": ["speculative-cache-*"],
    "chunk_reuse": ["prompt-cache-slid-*", "speculative-slid-chunk"],
    "padded_batches": ["padding-*"],
    "gemma2_batches": ["gemma2-batch-mask"],
    "graph_growth": ["*-graph-growth"],
    "tool_arguments": ["tool-argument-*"],
    "damaged_calls": ["tool-argument-*"],
    "arrivals": ["server-marker-*", "server-stop-*", "server-held-back-text"],
    "markers": [
        "server-marker-in-prompt",
        "server-marker-without-tools",
        "server-marker-anywhere",
        "server-unparsed-call",
        "server-call-in-reasoning",
        "server-tool-choice-none",
    ],
    "abandoned_requests": ["server-abandoned-request"],
    "penalties": ["server-penalty-*"],
    "flag_limits": ["server-limit-*"],
}
