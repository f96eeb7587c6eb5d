"""A run's plan as JSON. It carries the behaviour that it was started with; how to reach the network is each node's."""

from dataclasses import asdict, fields, replace
from typing import Any

from crawlerd.site.config import Budget, Config
from crawlerd.site.fetch.credentials import Cookie
from crawlerd.site.options.crawl_options import CrawlOptions
from crawlerd.site.options.plan import Plan

_OF_THE_NODE = ("proxy_url", "no_proxy", "ca_file", "browser", "link_filter")
_STORED_APART = ("depth", "budget", "headers", "cookies")
_OF_THE_PROCESS = ("idle_poll", "on_document", "on_failure")
_OPTIONS = [each.name for each in fields(CrawlOptions) if each.name not in _STORED_APART + _OF_THE_PROCESS]


def to_json(plan: Plan) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The plan and, apart from it, its secrets."""
    options = plan.options
    public = {
        "options": {name: getattr(options, name) for name in _OPTIONS},
        "hops": plan.hops,
        "budget": asdict(plan.budget),
        "config": {
            f.name: getattr(plan.config, f.name) for f in fields(Config) if f.name not in _OF_THE_NODE
        },
        "single": plan.single,
        "needs_body": plan.needs_body,
    }
    secrets = {"headers": dict(options.headers), "cookies": [each._asdict() for each in options.cookies]}
    return public, secrets if plan.credentials else None


def to_repeat(plan: Plan) -> dict[str, Any]:
    """The plan of a schedule's runs. Each gets an id of its own, and none inherits a leave to remove many pages."""
    public = to_json(plan)[0]
    return public | {"options": public["options"] | {"run_id": "", "every": None, "allow_removals": False}}


def from_json(public: dict[str, Any], secrets: dict[str, Any] | None, node: Config) -> Plan:
    options = CrawlOptions(
        **public["options"],
        depth=public["hops"],
        budget=Budget(**public["budget"]),
        headers=secrets["headers"] if secrets else {},
        cookies=[Cookie(**each) for each in secrets["cookies"]] if secrets else (),
    )
    config = replace(node, **public["config"])
    return Plan(options, config, single=public["single"], needs_body=public["needs_body"])
