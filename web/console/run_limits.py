"""The form that lets a run go on after a limit has ended it. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from crawlerd.site.durable import runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.options.kinds import NO_LIMIT
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import BY_NAME

from .run_form import BadForm, FormProblem

_LABELS = {
    "max_pages": "Most pages in all",
    "max_bytes": "Most bytes in all",
    "max_duration": "Time limit from now",
}


class LimitField(NamedTuple):
    name: str
    label: str
    value: str
    """Empty for no limit."""


def suggested(run: Run, plan: Plan) -> list[LimitField]:
    """Returns the run's limits, with a count that it has reached doubled."""
    budget = plan.budget
    values = {"max_pages": _raised(budget.pages, run.tally.started)}
    if budget.bytes > 0:
        values["max_bytes"] = _raised(budget.bytes, run.tally.bytes_retained)
    values["max_duration"] = duration_text(budget.duration)
    return fields(values)


def fields(values: Mapping[str, str]) -> list[LimitField]:
    return [LimitField(name, label, values[name]) for name, label in _LABELS.items() if name in values]


def duration_text(seconds: float) -> str:
    """Spells a time as it is typed. It is empty for no limit."""
    if seconds <= 0:
        return ""
    for unit, length in (("h", 3600), ("m", 60)):
        if seconds % length == 0:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.12g}s"


def plan_with_limits(form: Mapping[str, str], run: Run, stored: Plan) -> Plan:
    """Reads a blank field as no limit. Raises BadForm if the run could not go on under the new limits."""
    chosen = {name: _limit(name, form.get(name, "").strip()) for name in _LABELS}
    plan = runs.amend(stored, chosen)
    if name := runs.exhausted_limit(run, plan, restart_clock=True):
        raise BadForm(
            [FormProblem(f"{_LABELS[name]}: the run has reached that already. Give a larger number.", name)]
        )
    return plan


def _limit(name: str, text: str) -> object:
    if not text:
        return NO_LIMIT
    try:
        if text == "0" and name != "max_duration":
            raise ValueError("expected 1 or more, or nothing for no limit")
        return BY_NAME[name].kind.parse(text)
    except ValueError as error:
        raise BadForm([FormProblem(f"{_LABELS[name]}: {error}.", name)]) from None


def _raised(limit: int, spent: int) -> str:
    if limit <= 0:
        return ""
    return str(2 * spent if spent >= limit else limit)
