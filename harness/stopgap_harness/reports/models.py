"""How models' replies and speed compare on two targets, in words."""

from collections.abc import Iterator, Sequence

from stopgap_harness.compare.findings import Findings, Ratio, Replies, Speed
from stopgap_harness.records.intervals import CONFIDENCE
from stopgap_harness.reports.outline import Item, Section, code, joined, listing, paragraph, strong
from stopgap_harness.system.text import short

_MOST_NAMES = 6


def sections(found: Findings) -> list[Section]:
    title = f"Speed, after over before, with {CONFIDENCE:.0%} intervals:"
    return [*_replies(found.replies), listing(title, map(_speed, found.speed))]


def _replies(entries: Sequence[Replies]) -> Iterator[Section]:
    def having(finding: str) -> list[Replies]:
        return [each for each in entries if each.finding == finding]

    same, changed = having("same"), having("changed")
    tipped = [each for each in same if each.first_different_reply or each.same_top_token != 1]
    if alike := [each for each in same if each not in tipped]:
        yield paragraph(f"Replies are the same for {_names(alike)}.")
    yield listing("The same within rounding, which tips a close choice:", map(_tip, tipped))
    yield listing(joined(strong("Replies changed."), " That may be a fix:"), map(_change, changed))
    yield listing(strong("No longer loads or runs:"), map(_with_reason, having("stopped_loading")))
    if new := having("new"):
        yield paragraph(f"New: {', '.join(each.model for each in new)}.")
    yield listing("Replies not checked:", map(_with_reason, having("unchecked")))
    partly = [each for each in (*same, *changed) if each.reason]
    yield listing("Checked in part:", (short(f"{each.model}: {each.reason}") for each in partly))
    reasons = dict.fromkeys(
        each.saved_cache_reason for each in entries if each.saved_cache is False
    )
    yield listing(
        "A prompt cache saved before the move does not serve after it:",
        [
            f"{_names([e for e in entries if e.saved_cache_reason == why])}: {why}"
            for why in reasons
        ],
    )
    if not reasons and (serving := [each for each in entries if each.saved_cache]):
        yield paragraph(f"A saved prompt cache still serves for {_names(serving)}.")


def _names(entries: Sequence[Replies]) -> str:
    if len(entries) > _MOST_NAMES:
        return f"{len(entries)} models"
    return ", ".join(each.model for each in entries)


def _with_reason(entry: Replies) -> Item:
    return Item(short(f"{entry.model}: {entry.reason}"), below=_command(entry.bisect))


def _tip(entry: Replies) -> Item:
    return Item(f"{entry.model}: the {_gaps(entry)}", below=_parting(entry))


def _gaps(entry: Replies) -> str:
    return (
        f"top token is the same at {entry.same_top_token:.0%} of {entry.positions} positions, and "
        f"the largest gap is {entry.largest_gap:g} (tolerance {entry.tolerance:g})."
    )


def _parting(entry: Replies) -> list[str]:
    if not (reply := entry.first_different_reply):
        return []
    lines = [f"{key}: {text!r}" for key, text in reply.items()]
    return [f"the greedy replies part at token {entry.first_different_token}", *lines]


def _change(entry: Replies) -> Item:
    files = ", ".join(entry.changed_files) or "none, so the cause is in another package"
    return Item(
        f"{entry.model}: other {' and '.join(entry.differences)}. The {_gaps(entry)}",
        below=[*_parting(entry), f"changed files that ran: {files}", *_command(entry.bisect)],
    )


def _speed(entry: Speed) -> Item:
    reason = short(entry.reason or "")
    rates, memory = entry.decode_tokens_per_s, entry.peak_memory_mb
    if not (entry.prefill and rates and memory):
        return Item(f"{entry.model}: not timed: {reason}")
    cause = {None: "", "both": ", because of both mlx-lm and mlx"}.get(
        entry.caused_by, f", because of {entry.caused_by}"
    )
    below = [
        f"{rates['from']:g} to {rates['to']:g} tokens/s, in {entry.processes} processes a side",
        joined("prefill is ", _ratio(entry.prefill)),
        f"peak memory: {memory['from']:g} to {memory['to']:g} MB",
        *filter(None, [reason]),
        *_command(entry.bisect),
    ]
    return Item(joined(f"{entry.model}: decoding is ", _ratio(entry), cause), below=below)


def _ratio(of: Speed | Ratio) -> str:
    word = {"slower": strong("slower"), "same": "the same"}.get(of.finding, of.finding)
    return joined(word, f", {of.ratio:.2f} ({of.low:.2f}-{of.high:.2f})")


def _command(command: str | None) -> list[str]:
    return [code(short(command))] if command else []
