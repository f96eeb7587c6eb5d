"""Reads the YAML config file.

It may hold a bare `catalogCrawler` block, a whole ONIX adapter file, or the `crawl` module of ONIX's older
prototype crawler.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from crawlerd.config import values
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
_PROTOTYPE_KEYS = {
    "CRAWLER_DB_DSN": "db_dsn",
    "CRAWLER_PUSH_ENDPOINT": "discovery_push_url",
    "CRAWLER_BPP_URI": "bpp_uri",
    "CRAWLER_INDEX_URLS": "static_index_urls",
    "CRAWLER_NETWORK_IDS": "networks",
    "CRAWLER_REGISTRY_URL": "dedi_registry_url",
    "CRAWLER_MAX_ARTIFACT_BYTES": "max_fetch_bytes",
    "CRAWLER_MAX_DECOMPRESSED_BYTES": "max_decompressed_bytes",
    "CRAWLER_MAX_PUSH_BYTES": "max_push_bytes",
    "CRAWLER_MAX_ATTEMPTS": "max_attempts",
    "CRAWLER_LOG_LEVEL": "log_level",
}
_PROTOTYPE_DURATIONS = {
    "CRAWLER_INDEX_INTERVAL": "index_interval_seconds",
    "CRAWLER_CATALOG_INTERVAL": "catalog_interval_seconds",
    "CRAWLER_FETCH_TIMEOUT": "fetch_timeout_seconds",
}
_PROTOTYPE_NAMES = (*_PROTOTYPE_KEYS, *_PROTOTYPE_DURATIONS, "CRAWLER_ENABLED", "CRAWLER_MERGE_ONLY")
_MAX_DEPTH = 50


@dataclass
class FileSettings:
    """What a config file holds. `values` maps an attribute of Settings to its name in the file and its raw value."""

    values: dict[str, tuple[str, object]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_endpoints: bool = True

    def add(self, attribute: str, label: str, value: object) -> None:
        if _is_set(value):
            self.values[attribute] = (label, value)

    def mapping(self, value: object, label: str) -> dict[str, Any]:
        """Returns a YAML mapping with its keys in lower case, and without `_` or `-`."""
        if value is None:
            return {}
        if not isinstance(value, dict):
            self.problems.append(f"{label}: expected keys and values")
            return {}
        return {_normal_key(name): item for name, item in value.items()}


def _is_set(value: object) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return value is not None


def _normal_key(name: object) -> str:
    return str(name).strip().lower().replace("_", "").replace("-", "")


class _Loader(yaml.SafeLoader):
    """Keeps every scalar as a string, as ONIX does, and refuses a key that is given two different values."""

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
                raw = value.value if isinstance(value, yaml.ScalarNode) else id(value)
                if isinstance(key, yaml.ScalarNode) and seen.setdefault(_normal_key(key.value), raw) != raw:
                    problem = f"the key {printable(key.value, 100)} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return node


for _tag in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read(source: str, name: str, environ: Mapping[str, str]) -> FileSettings:
    found = FileSettings()
    top = found.mapping(_parse(source, name), name)
    plugins = found.mapping(top.get("plugins"), "plugins")
    _check_layout(found, top, plugins, name)
    _read_log_and_port(found, top)
    _read_registry(found, plugins.get("registry"))

    modules = _modules_by_type(found, top.get("modules"))
    is_adapter = "crawler" in plugins
    if "catalogcrawl" in modules:
        _read_endpoints(found, modules["catalogcrawl"])
        if not is_adapter and "catalogcrawler" not in top:
            found.problems.append("plugins.crawler: required by the catalogCrawl module")
    elif is_adapter:
        found.has_endpoints = False

    label = "plugins.crawler" if is_adapter else "catalogCrawler"
    block = _plugin(found, plugins.get("crawler") or top.get("catalogcrawler"), label)
    _read_block(found, block.get("config"), f"{label}.config")
    if "crawl" in modules and block:
        found.warnings.append(f"the module of type crawl is ignored, because there is {label}")
    elif "crawl" in modules:
        _read_prototype(found, modules["crawl"], environ)
    return found


def _check_layout(found: FileSettings, top: dict[str, Any], plugins: dict[str, Any], name: str) -> None:
    if "crawler" in plugins and "catalogcrawler" in top:
        found.problems.append("give plugins.crawler or catalogCrawler, not both")
    if "crawler" in plugins and not plugins.get("registry"):
        found.problems.append("plugins.registry: required beside plugins.crawler")
    if not top:
        found.warnings.append(f"{name} holds no settings")
    elif top.keys().isdisjoint({"plugins", "catalogcrawler", "http", "log", "modules"}):
        found.problems.append(f"{name}: found neither a catalogCrawler block nor plugins.crawler")


def _read_log_and_port(found: FileSettings, top: dict[str, Any]) -> None:
    found.add("log_level", "log.level", found.mapping(top.get("log"), "log").get("level"))
    port = found.mapping(top.get("http"), "http").get("port")
    if not port:
        return
    if isinstance(port, str):
        port = f":{port}".replace(" ", "")
    found.add("http_addr", "http.port", port)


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


def _plugin(found: FileSettings, value: object, label: str) -> dict[str, Any]:
    plugin = found.mapping(value, label)
    for stray in sorted(plugin.keys() - {"id", "config"}):
        found.warnings.append(f"{label}: {printable(stray, 100)} is ignored; settings go under config")
    return plugin


def _read_block(found: FileSettings, block: object, label: str, read_elsewhere: tuple[str, ...] = ()) -> None:
    given = found.mapping(block, label)
    for name, attribute in _BLOCK_KEYS.items():
        found.add(attribute, name, given.get(_normal_key(name)))
    if not isinstance(block, dict):
        return
    known = {_normal_key(name): name for name in (*_BLOCK_KEYS, *read_elsewhere)}
    for raw in block:
        if _normal_key(raw) not in known:
            nearest = known[difflib.get_close_matches(_normal_key(raw)[:100], known, 1, 0)[0]]
            found.warnings.append(f"unknown key {printable(str(raw), 100)}; did you mean {nearest}?")


def _read_registry(found: FileSettings, plugin: object) -> None:
    registry = found.mapping(plugin, "plugins.registry")
    found.add("registry_id", "plugins.registry.id", registry.get("id"))
    given = found.mapping(registry.get("config"), "plugins.registry.config")
    for name, attribute in _REGISTRY_KEYS.items():
        found.add(attribute, f"plugins.registry.config.{name}", given.get(_normal_key(name)))
    if given.get("allowedparentnamespaces") and not given.get("allowednetworkids"):
        found.problems.append("plugins.registry.config.allowedParentNamespaces: use allowedNetworkIDs")


def _modules_by_type(found: FileSettings, modules: object) -> dict[str, dict[str, Any]]:
    """Returns the first module of each handler type."""
    if modules is None:
        return {}
    if not isinstance(modules, list):
        found.problems.append("modules: expected a list")
        return {}
    by_type: dict[str, dict[str, Any]] = {}
    for each in modules:
        module = found.mapping(each, "modules")
        handler = found.mapping(module.get("handler"), "modules.handler")
        kind, plugins = _normal_key(handler.get("type")), handler.get("plugins")
        by_type.setdefault(kind, module | {"handler": handler})
        if kind != "crawl" and isinstance(plugins, dict) and "crawler" in map(_normal_key, plugins):
            found.warnings.append(
                "modules.handler.plugins.crawler is ignored, because the handler's type is not crawl"
            )
    return by_type


def _read_endpoints(found: FileSettings, module: dict[str, Any]) -> None:
    found.add("crawl_path", "modules.path", module.get("path"))
    found.add("auth_disabled", "modules.handler.authDisabled", module["handler"].get("authdisabled"))


def _read_prototype(found: FileSettings, module: dict[str, Any], environ: Mapping[str, str]) -> None:
    """Reads the older prototype's layout: plugins are inside the module, and environment variables override keys."""
    label = "modules.handler.plugins.crawler"
    plugins = found.mapping(module["handler"].get("plugins"), "modules.handler.plugins")
    if not plugins.get("crawler"):
        found.warnings.append(f"the module of type crawl is ignored, because it has no {label}")
        return
    block = _plugin(found, plugins["crawler"], label).get("config")
    in_file = found.mapping(block, f"{label}.config")
    raw = {name: environ.get(name, "").strip() or in_file.get(_normal_key(name)) for name in _PROTOTYPE_NAMES}
    given = {name: value for name, value in raw.items() if _is_set(value)}
    if _is_prototype_enabled(found, given):
        _read_endpoints(found, module)
        _read_registry(found, plugins.get("registry"))
        _read_prototype_keys(found, given)
        _read_block(found, block if in_file else None, f"{label}.config", _PROTOTYPE_NAMES)


def _is_prototype_enabled(found: FileSettings, given: Mapping[str, object]) -> bool:
    try:
        if values.switch(given.get("CRAWLER_ENABLED", "true")):
            return True
        found.warnings.append("the module of type crawl is ignored, because CRAWLER_ENABLED is off")
    except ValueError as error:
        found.problems.append(f"CRAWLER_ENABLED: {error}")
    return False


def _read_prototype_keys(found: FileSettings, given: dict[str, object]) -> None:
    if "CRAWLER_MERGE_ONLY" in given:
        found.warnings.append("CRAWLER_MERGE_ONLY has no effect: removals and retirements need FULL pushes")
    if "CRAWLER_REGISTRY_URL" in given and given.pop("CRAWLER_INDEX_URLS", None):
        found.warnings.append("CRAWLER_INDEX_URLS is ignored, because CRAWLER_REGISTRY_URL is set")
    if "CRAWLER_NETWORK_IDS" in given and "CRAWLER_REGISTRY_URL" not in given:
        found.warnings.append(
            "CRAWLER_NETWORK_IDS: the registry is asked for these networks' indexes even without CRAWLER_REGISTRY_URL"
        )
    for name, attribute in _PROTOTYPE_KEYS.items():
        found.add(attribute, name, given.get(name))
    for name, attribute in _PROTOTYPE_DURATIONS.items():
        if name in given:
            _add_seconds(found, attribute, name, given[name])


def _add_seconds(found: FileSettings, attribute: str, name: str, duration: object) -> None:
    try:
        seconds = values.go_duration(values.text(duration).lower())
    except ValueError as error:
        found.problems.append(f"{name}: {error}")
    else:
        found.add(attribute, f"{name}, in seconds", f"{seconds:.9f}".rstrip("0").rstrip("."))
