"""The form that starts a run: what was typed, what is wrong with it, and the plan that it asks for. No I/O."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from crawlerd.ids import fingerprint
from crawlerd.site.config import Config
from crawlerd.site.formats.urls import InvalidUrl, normalize_url
from crawlerd.site.options.crawl_options import MAX_SEEDS
from crawlerd.site.options.kinds import with_scheme
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import OPTIONS, Option, whole_site_defaults
from crawlerd.text import printable

from ..crawl_request import parse_value, plan_from_chosen
from ..replies import Refusal, bad_value

FORM = tuple(option for option in OPTIONS if option.label and option.remote)
_BAD_LINES_SHOWN = 10
_HAS_CREDENTIALS = re.compile(r"[^/]*//[^/\\?#]*@")


class FormProblem(NamedTuple):
    text: str
    field: str = ""
    line: int = 0
    """The line of the field that it is in, counted from 1."""


class BadForm(Exception):
    def __init__(self, problems: Sequence[FormProblem]) -> None:
        self.problems = problems


def new_ticket() -> str:
    """Each form is shown with a ticket of its own. Sent twice with the same values, it names the same run."""
    return secrets.token_hex(16)


def has_credentials(typed_url: str) -> bool:
    return bool(_HAS_CREDENTIALS.match(with_scheme(typed_url)))


def plan_from_form(form: Mapping[str, str], node: Config) -> Plan:
    """Gives blank fields the command's defaults. Raises BadForm with all that is wrong."""
    chosen = whole_site_defaults()
    problems: list[FormProblem] = []
    for option in FORM:
        text = form.get(option.name, "")
        try:
            if option.name == "seeds":
                chosen["seeds"] = _seeds(text)
            elif text.strip():
                chosen[option.name] = _value(option, text.strip(), node)
        except BadForm as error:
            problems += error.problems
    if problems:
        raise BadForm(problems)
    if chosen.get("every") and "name" not in chosen:
        raise BadForm([FormProblem("Dataset: a crawl that repeats needs one.", "name")])
    return plan_from_chosen(chosen, node, _run_id(form))


def _run_id(form: Mapping[str, str]) -> str:
    ticket = form.get("ticket") or new_ticket()
    values = [form.get(option.name, "") for option in FORM]
    return fingerprint(ticket, *values).replace("-", "")


def _value(option: Option, text: str, node: Config) -> object:
    """Tries the value in a plan of its own, so that whatever is wrong with that plan is this field's fault."""
    typed = text.split() if option.kind.json_type is list else text
    try:
        value = parse_value(option.name, option.kind, typed)
        if option.name == "max_pages" and value == 0:
            raise bad_value("expected 1 or more, or -1 for no limit")
        plan_from_chosen({"seeds": ["https://example.org/"], "name": "any", option.name: value}, node)
    except Refusal as refusal:
        fault = refusal.detail.removeprefix(f"{option.name}: ")
        raise BadForm([FormProblem(f"{option.label}: {fault}.", option.name)]) from None
    return value


def _seeds(text: str) -> list[str]:
    """Reads a URL from each line that is neither blank nor a comment, as `--seeds-file` does."""
    seeds, problems = [], []
    for number, typed in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = typed.strip()
        if not line or line.startswith("#"):
            continue
        seeds.append(with_scheme(line))
        if fault := _fault_in(line):
            problems.append(FormProblem(f"Line {number}{_quoted(line)} {fault}.", "seeds", number))
    if len(problems) > _BAD_LINES_SHOWN:
        problems[_BAD_LINES_SHOWN:] = [FormProblem(f"{len(problems):,} lines are wrong in all.", "seeds")]
    if not 0 < len(seeds) <= MAX_SEEDS:
        problems.append(FormProblem(f"Give at least one URL, and at most {MAX_SEEDS:,}.", "seeds"))
    if problems:
        raise BadForm(problems)
    return seeds


def _fault_in(line: str) -> str | None:
    if len(line.split()) > 1:
        return "has a space. Put one URL on each line, and write a space in a URL as %20"
    if has_credentials(line):
        return "has a name or password, which would not be sent. Take it out, or log in with crawlerd crawl --header"
    try:
        normalize_url(with_scheme(line))
    except InvalidUrl as error:
        return f"is not a web address: {error}"
    return None


def _quoted(line: str) -> str:
    """A line with an @ may hold a password, so it is not repeated."""
    return "" if "@" in line else f", “{printable(line, 60)}”,"
