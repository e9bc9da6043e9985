"""The audit's findings in words."""

from collections.abc import Sequence
from pathlib import Path

from stopgap_harness.audit.survey import ChangedUse
from stopgap_harness.system.text import some
from stopgap_harness.wire.sources import is_test_file

_USES = {
    "patch": "patches",
    "inject": "injects",
    "subclass": "overrides or extends",
    "import": "imports",
    "attribute": "uses",
}
_CHANGES = {
    "removed": ("which is gone", "is gone"),
    "added": ("which upstream now has", "now exists upstream"),
    "signature": ("whose signature changed", "has a new signature"),
    "body": ("whose body changed", "has changed"),
    "absent": ("which neither target has", "is in neither release"),
}


def describe_finding(each: ChangedUse) -> str:
    what = f"{_verb(each)} {each.symbol}, {_CHANGES[each.change][0]}"
    if (each.change, each.use) == ("absent", "patch"):
        what += ", so mlx-lm never calls it"
    detail = each.why or ", ".join(each.members)
    return f"{each.file}:{each.line}: {what}" + (f": {detail}" if detail else "")


def cause_of(findings: Sequence[ChangedUse]) -> str:
    if gone := findings[0].gone_with:
        return f"{gone} is gone"
    others = len(
        {each.origin for each in findings if each.use != "subclass" and not each.gone_with}
        - {findings[0].origin}
    )
    more = f", as in {others} more class{'es' * (others > 1)}" if others else ""
    return f"{findings[0].symbol} {_CHANGES[findings[0].change][1]}{more}"


def effect_of(findings: Sequence[ChangedUse]) -> str:
    """Of several with one cause, the worst first."""
    worst = findings[0]
    if worst.is_a_caught_import:
        return "your code catches the failed import, so what needs it may switch off in silence"
    gains = f"it now takes {', '.join(worst.new_parameters)}" * bool(worst.new_parameters)
    detail = worst.why or gains or f"upstream changed {some(worst.members)}" * bool(worst.members)
    who = "a test of yours" if is_test_file(Path(worst.file)) else "your code"
    effect = f"{who} {_verb(worst)} it" + (", and will raise" * (worst.severity == "breaks"))
    return f"{effect}: {detail}" if detail else effect


def _verb(each: ChangedUse) -> str:
    if each.is_guessed:
        return "may patch" if each.use == "patch" else "may use"
    return _USES[each.use]
