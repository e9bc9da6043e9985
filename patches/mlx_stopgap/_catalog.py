"""Every patch, in the order of installation."""

from mlx_stopgap import (
    batch_row_alignment,
    empty_processor_slots,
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
    )
}
