"""Groups of architectures that a scenario and the hunt both speak of."""

# Those whose recurrent state takes in a batch's padding, with the release that brought each.
RECURRENT = {
    "baichuan_m1": "0.30.7",
    "bailing_moe_linear": "0.30.7",
    "longcat_flash_ngram": "0.30.7",
    "mamba": "0.30.7",
    "nemotron_h": "0.30.7",
    "olmo_hybrid": "0.32.0",
    "recurrent_gemma": "0.30.7",
    "rwkv7": "0.30.7",
}
