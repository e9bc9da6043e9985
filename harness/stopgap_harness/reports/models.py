"""How models' replies and speed compare on two targets, in Markdown."""

from collections.abc import Iterator, Sequence

from stopgap_harness.compare.findings import Findings, Ratio, Replies, Speed
from stopgap_harness.records.intervals import CONFIDENCE
from stopgap_harness.reports.markdown import bullets, escape
from stopgap_harness.system.text import printable, short

_MOST_NAMES = 6


def blocks(found: Findings) -> list[str]:
    return [*_replies(found.replies), bullets(_speed_title(), [*map(_speed, found.speed)])]


def _replies(entries: Sequence[Replies]) -> Iterator[str]:
    def having(finding: str) -> list[Replies]:
        return [each for each in entries if each.finding == finding]

    same = having("same")
    tipped = [each for each in same if each.first_different_reply or each.same_top_token != 1]
    if alike := [each for each in same if each not in tipped]:
        yield f"Replies are the same for {_names(alike)}."
    yield bullets("The same within rounding, which tips a close choice:", [*map(_tip, tipped)])
    changed = [*map(_change, having("changed"))]
    yield bullets("**Replies changed.** That may be a fix:", changed)
    yield bullets("**No longer loads or runs:**", [*map(_with_reason, having("stopped_loading"))])
    if new := having("new"):
        yield f"New: {escape(', '.join(each.model for each in new))}."
    yield bullets("Replies not checked:", [*map(_with_reason, having("unchecked"))])
    partly = [each for each in (*same, *having("changed")) if each.reason]
    yield bullets("Checked in part:", [escape(short(f"{e.model}: {e.reason}")) for e in partly])
    reasons = dict.fromkeys(
        each.saved_cache_reason for each in entries if each.saved_cache is False
    )
    yield bullets(
        "A prompt cache saved before the move does not serve after it:",
        [
            f"{_names([e for e in entries if e.saved_cache_reason == why])}: {why}"
            for why in reasons
        ],
    )
    if not reasons and (serving := [each for each in entries if each.saved_cache]):
        yield f"A saved prompt cache still serves for {_names(serving)}."


def _names(entries: Sequence[Replies]) -> str:
    if len(entries) > _MOST_NAMES:
        return f"{len(entries)} models"
    return escape(", ".join(each.model for each in entries))


def _with_reason(entry: Replies) -> str:
    return _item(escape(short(f"{entry.model}: {entry.reason}")), *_command(entry.bisect))


def _tip(entry: Replies) -> str:
    return _item(f"{escape(entry.model)}: the {_gaps(entry)}", *_parting(entry))


def _gaps(entry: Replies) -> str:
    return (
        f"top token is the same at {entry.same_top_token:.0%} of {entry.positions} positions, and "
        f"the largest gap is {entry.largest_gap:g} (tolerance {entry.tolerance:g})."
    )


def _parting(entry: Replies) -> list[str]:
    if not (reply := entry.first_different_reply):
        return []
    lines = [escape(f"{key}: {text!r}") for key, text in reply.items()]
    return [f"the greedy replies part at token {entry.first_different_token}", *lines]


def _change(entry: Replies) -> str:
    lines = [
        f"{escape(entry.model)}: other {' and '.join(entry.differences)}. The {_gaps(entry)}",
        *_parting(entry),
    ]
    files = ", ".join(entry.changed_files) or "none, so the cause is in another package"
    return _item(*lines, f"changed files that ran: {escape(files)}", *_command(entry.bisect))


def _speed_title() -> str:
    return f"Speed, after over before, with {CONFIDENCE:.0%} intervals:"


def _speed(entry: Speed) -> str:
    name, reason = escape(entry.model), escape(short(entry.reason or ""))
    rates, memory = entry.decode_tokens_per_s, entry.peak_memory_mb
    if not (entry.prefill and rates and memory):
        return f"{name}: not timed: {reason}"
    cause = {None: "", "both": ", because of both mlx-lm and mlx"}.get(
        entry.caused_by, f", because of {entry.caused_by}"
    )
    return _item(
        f"{name}: decoding is {_ratio(entry)}{cause}",
        f"{rates['from']:g} to {rates['to']:g} tokens/s, in {entry.processes} processes a side",
        f"prefill is {_ratio(entry.prefill)}",
        f"peak memory: {memory['from']:g} to {memory['to']:g} MB",
        *filter(None, [reason]),
        *_command(entry.bisect),
    )


def _ratio(of: Speed | Ratio) -> str:
    word = {"slower": "**slower**", "same": "the same"}.get(of.finding, of.finding)
    return f"{word}, {of.ratio:.2f} ({of.low:.2f}-{of.high:.2f})"


def _command(command: str | None) -> list[str]:
    """A code span cannot hold every character of a user's path."""
    if not command:
        return []
    is_plain = command == printable(command) and not set(command) & set("`\\*\n")
    return [f"`{short(command)}`" if is_plain else escape(short(command))]


def _item(*lines: str) -> str:
    return "\n  - ".join(lines)
