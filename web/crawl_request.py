"""Turns what a caller of the REST API or the console asks for into a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from falcon import Request

from crawlerd.errors import ConfigError
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Config
from crawlerd.site.fetch.credentials import Cookie
from crawlerd.site.formats.urls import InvalidUrl, normalize_url
from crawlerd.site.options.crawl_options import CrawlOptions, shape_of
from crawlerd.site.options.kinds import MAX_ITEMS, Kind
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import ALL_LINKS, BY_NAME, OPTIONS, Chosen, apply, no_looser_than
from crawlerd.text import printable

from .replies import Refusal, bad_value, read_body, read_object

MAX_CRAWL_BYTES = 1024 * 1024
CRAWL_KEYS = {option.name: option.json_kind.json_type for option in OPTIONS if option.remote}
DEFAULTS = {
    each.name: each.remote.default for each in OPTIONS if each.remote and each.remote.default is not None
}

_CHECKED_BEFORE_SEEDS = ("depth", "max_duration")
_TYPE_NAMES = {
    str: "a string",
    int: "a whole number of 64 bits",
    bool: "true or false",
    list: "a list of strings",
    dict: "an object of strings",
}


def read_keys(req: Request, keys: Mapping[str, type], limit: int) -> dict[str, Any]:
    """Returns the body's keys that are not null, each of the type that `keys` gives it."""
    try:
        given = read_object(read_body(req, limit))
    except ValueError as error:
        raise _invalid_body(f"body: {error}") from None
    for name, value in given.items():
        if name not in keys:
            raise _invalid_body(f"{printable(name, 50)}: unknown key")
        if value is not None and not _has_type(value, keys[name]):
            raise _invalid_body(f"{name}: expected {_TYPE_NAMES[keys[name]]}")
    return {name: value for name, value in given.items() if value is not None}


def plan_from_body(req: Request, node: Config, run_id: str = "") -> Plan:
    """Makes hermes' checks in hermes' order, and then those of the other keys."""
    given = DEFAULTS | read_keys(req, CRAWL_KEYS, MAX_CRAWL_BYTES)
    _require_a_start(given)
    chosen = {name: _parse_first(name, given.pop(name)) for name in _CHECKED_BEFORE_SEEDS if name in given}
    _check_urls(given)
    for name, value in given.items():
        if isinstance(value, list):
            value = [each for each in value if each is not None]
        if value != []:
            chosen[name] = parse_value(name, BY_NAME[name].json_kind, value)
    if "name" in chosen or chosen.get(
        "check_links"
    ):  # hermes has neither, so its cap on links does not apply.
        chosen.setdefault("max_links", ALL_LINKS)
    return plan_from_chosen(chosen, node, run_id)


def parse_value(name: str, kind: Kind, value: object) -> object:
    try:
        return kind.parse(value)
    except ValueError as error:
        raise bad_value(f"{name}: {error}") from None


def _invalid_body(detail: str) -> Refusal:
    return Refusal(400, "invalid request body", detail=detail)


def _has_type(value: object, wanted: type) -> bool:
    if type(value) is not wanted:
        return False
    if isinstance(value, list):
        return all(isinstance(each, str | None) for each in value)
    if isinstance(value, dict):
        return all(isinstance(each, str) for each in value.values())
    return not isinstance(value, int) or abs(value) < 2**63


def _require_a_start(given: Mapping[str, object]) -> None:
    if not given.get("seeds") and not given.get("sitemaps"):
        raise Refusal(
            400, "at least one of seeds or sitemaps is required", detail="seeds: expected at least one URL"
        )


def _parse_first(name: str, value: object) -> object:
    try:
        return BY_NAME[name].json_kind.parse(value)
    except ValueError as error:
        raise Refusal(400, f"invalid {name}: {error}", detail=f"{name}: {error}") from None


def _check_urls(given: Mapping[str, Any]) -> None:
    """hermes' message counts on from the seeds through the sitemaps; the detail names the true list."""
    counted = 0
    for name in ("seeds", "sitemaps"):
        for place, url in enumerate(given.get(name, ())):
            try:
                normalize_url(url or "")
            except InvalidUrl as error:
                message = f"seeds[{counted}] is not a fetchable http(s) URL"
                raise Refusal(400, message, detail=f"{name}[{place}]: {error}") from None
            counted += 1


def plan_from_chosen(chosen: Chosen, node: Config, run_id: str = "") -> Plan:
    """Makes a remote caller's plan, which is never looser than the node's config."""
    try:
        blank = CrawlOptions(run_id=run_id, linear_patterns=True)
        options, config = apply(no_looser_than(node, chosen), blank, node)
        shape_of(options).check()
        if options.cookies:
            options = replace(options, cookies=_on_hosts(options.cookies, options.seeds or options.sitemaps))
        return Plan(options, config)
    except ConfigError as error:
        raise bad_value(error.problems[0]) from None


def _on_hosts(cookies: Sequence[Cookie], urls: Sequence[str]) -> list[Cookie]:
    hosts = sorted({RequestTarget.split(normalize_url(url)).host for url in urls})
    if len(cookies) * len(hosts) > MAX_ITEMS:
        raise bad_value(f"cookies: expected at most {MAX_ITEMS}, counting each once for every seed's host")
    return [cookie._replace(domain=host) for host in hosts for cookie in cookies]
