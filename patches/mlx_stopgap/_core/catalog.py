"""Every patch. Where two wrap the same function, the later one is called first."""

from .. import (
    batch_row_alignment,
    empty_processor_slots,
    padding_jamba,
    prompt_cache_slid_chunk,
    seed_frozen,
    server_bad_requests,
    server_exact_cache_hit,
    server_failed_step,
    server_held_back_text,
    server_logprobs_token,
    server_padding_token,
    server_text_matching,
    server_xtc_special_tokens,
    server_xtc_validation,
    speculative_cache_length,
    speculative_sliding_window,
    stop_match_sequence,
    xtc_row_threshold,
)

PATCHES = {
    module.PATCH.id: module.PATCH
    for module in (
        batch_row_alignment,
        empty_processor_slots,
        xtc_row_threshold,
        stop_match_sequence,
        seed_frozen,
        server_xtc_special_tokens,
        server_xtc_validation,
        server_text_matching,
        server_held_back_text,
        server_logprobs_token,
        server_exact_cache_hit,
        server_bad_requests,
        server_failed_step,
        server_padding_token,
        speculative_sliding_window,
        speculative_cache_length,
        prompt_cache_slid_chunk,
        padding_jamba,
    )
}
