"""Finds the settings in a YAML file of either ONIX layout."""

import difflib
from dataclasses import dataclass, field
from typing import Any

import yaml

from crawlerd.config.settings import KEYS
from crawlerd.errors import ConfigError
from crawlerd.text import printable

_REGISTRY_KEYS = {
    "url": "registry_url",
    "timeout": "registry_timeout",
    "retry_max": "registry_retry_max",
    "retry_wait_min": "registry_retry_wait_min",
    "retry_wait_max": "registry_retry_wait_max",
    "cacheTTL": "registry_cache_ttl",
    "allowedNetworkIDs": "registry_allowed_network_ids",
}
_BLOCK_KEYS = {key.name: key.attribute for key in KEYS} | {
    f"{key.name}File": f"{key.attribute}_file" for key in KEYS if key.secret
}
_MAX_DEPTH = 50


@dataclass
class Found:
    """Typed values by attribute, each with the name that the user knows it by."""

    values: dict[str, tuple[str, object]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_endpoints: bool = True

    def add(self, attribute: str, label: str, value: object) -> None:
        if value is not None and not (isinstance(value, str) and not value.strip()):
            self.values[attribute] = (label, value)

    def mapping(self, value: object, label: str) -> dict[str, Any]:
        """The keys of a YAML mapping, without regard to letter case."""
        if value is None:
            return {}
        if not isinstance(value, dict):
            self.problems.append(f"{label}: expected keys and values")
            return {}
        return {_fold(name): item for name, item in value.items()}


def _fold(name: object) -> str:
    return str(name).strip().lower().replace("_", "").replace("-", "")


class _Loader(yaml.SafeLoader):
    """Keeps every scalar as typed, as ONIX does, and refuses a key given twice with two values."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise yaml.YAMLError(f"it nests deeper than {_MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen: dict[str, object] = {}
            for key, value in node.value:
                typed = value.value if isinstance(value, yaml.ScalarNode) else id(value)
                if isinstance(key, yaml.ScalarNode) and seen.setdefault(_fold(key.value), typed) != typed:
                    problem = f"the key {printable(key.value, 100)} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return node


for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read(source: str, name: str) -> Found:
    found = Found()
    top = found.mapping(_parse(source, name), name)
    plugins = found.mapping(top.get("plugins"), "plugins")
    if "crawler" in plugins and "catalogcrawler" in top:
        found.problems.append("give plugins.crawler or catalogCrawler, not both")
    if "crawler" in plugins and not plugins.get("registry"):
        found.problems.append("plugins.registry: required beside plugins.crawler")
    if not top.keys() & {"plugins", "catalogcrawler", "http", "log", "modules"} and top:
        found.problems.append(f"{name}: found neither a catalogCrawler block nor plugins.crawler")

    found.add("log_level", "log.level", found.mapping(top.get("log"), "log").get("level"))
    if port := found.mapping(top.get("http"), "http").get("port"):
        found.add("http_addr", "http.port", f":{port}".replace(" ", "") if isinstance(port, str) else port)
    _read_registry(found, plugins.get("registry"))
    has_module = _read_module(found, top.get("modules"))
    if has_module and "crawler" not in plugins and "catalogcrawler" not in top:
        found.problems.append("plugins.crawler: required by the catalogCrawl module")
    found.has_endpoints = has_module or "crawler" not in plugins

    label = "plugins.crawler" if "crawler" in plugins else "catalogCrawler"
    block = found.mapping(plugins.get("crawler") or top.get("catalogcrawler"), label)
    for stray in sorted(block.keys() - {"id", "config"}):
        found.warnings.append(f"{label}: {printable(stray, 100)} is ignored; settings go under config")
    _read_block(found, block.get("config"), f"{label}.config")
    return found


def _parse(source: str, name: str) -> object:
    try:
        documents = [each for each in yaml.load_all(source, _Loader) if each is not None]
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError([f"{name}{line}: not valid YAML: {error.problem}"]) from None
    except yaml.YAMLError as error:
        raise ConfigError([f"{name}: not valid YAML: {str(error).splitlines()[0]}"]) from None
    if len(documents) > 1:
        raise ConfigError([f"{name}: holds {len(documents)} YAML documents; keep one"])
    return documents[0] if documents else None


def _read_block(found: Found, block: object, label: str) -> None:
    given = found.mapping(block, label)
    for name, attribute in _BLOCK_KEYS.items():
        found.add(attribute, name, given.pop(_fold(name), None))
    known = {_fold(name): name for name in _BLOCK_KEYS}
    for typed in block if isinstance(block, dict) else ():
        if _fold(typed) in given:
            nearest = known[difflib.get_close_matches(_fold(typed)[:100], known, 1, 0)[0]]
            found.warnings.append(f"unknown key {printable(str(typed), 100)}; did you mean {nearest}?")


def _read_registry(found: Found, plugin: object) -> None:
    registry = found.mapping(plugin, "plugins.registry")
    found.add("registry_id", "plugins.registry.id", registry.get("id"))
    given = found.mapping(registry.get("config"), "plugins.registry.config")
    for name, attribute in _REGISTRY_KEYS.items():
        found.add(attribute, f"plugins.registry.config.{name}", given.get(_fold(name)))
    if given.get("allowedparentnamespaces") and not given.get("allowednetworkids"):
        found.problems.append("plugins.registry.config.allowedParentNamespaces: use allowedNetworkIDs")


def _read_module(found: Found, modules: object) -> bool:
    if modules is not None and not isinstance(modules, list):
        found.problems.append("modules: expected a list")
    for each in modules if isinstance(modules, list) else ():
        module = found.mapping(each, "modules")
        handler = found.mapping(module.get("handler"), "modules.handler")
        if isinstance(kind := handler.get("type"), str) and _fold(kind) == "catalogcrawl":
            found.add("crawl_path", "modules.path", module.get("path"))
            found.add("auth_disabled", "modules.handler.authDisabled", handler.get("authdisabled"))
            return True
    return False
