"""Loads the settings. Flags override the environment, which overrides the file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from crawlerd.config import onix
from crawlerd.config.settings import KEYS, MIB, ConfigKey, Settings
from crawlerd.config.values import UseDefault
from crawlerd.errors import ConfigError
from crawlerd.saved_files import read_saved
from crawlerd.text import printable, without_credentials

MAX_FILE_BYTES = MIB


def load(path: str | None, environ: Mapping[str, str], **flags: object) -> tuple[Settings, list[str]]:
    """Returns the settings and any warnings. Raises one ConfigError that names every bad value."""
    found = onix.read(read_saved(path, MAX_FILE_BYTES), path, environ) if path else onix.FileSettings()
    parsed = _parse_all(found, environ, flags)
    settings = Settings(**parsed, given=frozenset(parsed))
    if not found.has_endpoints and "crawl_path" not in parsed:
        settings = replace(settings, crawl_path="")
    if found.problems:
        raise ConfigError(found.problems)
    if contradictions := list(_contradictions(settings)):
        raise ConfigError(contradictions)
    return settings, found.warnings


def _parse_all(
    found: onix.FileSettings, environ: Mapping[str, str], flags: Mapping[str, object]
) -> dict[str, Any]:
    """Parses each key's value of highest precedence. Errors and warnings are added to `found`."""
    parsed: dict[str, Any] = {}
    for key in KEYS:
        label, raw = "", None
        try:
            label, raw = next(_sources(key, found, environ, flags), ("", None))
            if label:
                parsed[key.attribute] = key.parse(raw)
        except UseDefault as ignored:
            if str(ignored):
                found.warnings.append(f"{label}: {ignored}")
        except ConfigError as error:
            found.problems.append(f"{key.name}: {error}")
        except ValueError as error:
            problem = f"{label}: {error}"
            if isinstance(raw, str) and not key.secret:
                problem += f', got "{printable(raw, 80)}"'
            found.problems.append(without_credentials(problem))
    return parsed


def risky_settings(settings: Settings) -> Iterator[str]:
    """Yields a warning for each setting that is valid but unsafe."""
    if settings.allow_private_hosts or settings.web_allow_private_hosts:
        yield "the address guard is off: untrusted URLs can reach private hosts"
    if settings.web_ignore_robots:
        yield "robots.txt is ignored"


def _sources(
    key: ConfigKey, found: onix.FileSettings, environ: Mapping[str, str], flags: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    """Yields each value given for a key, highest precedence first, with the name of its source."""
    if flags.get(key.attribute) is not None:
        yield key.name, "true" if flags[key.attribute] is True else str(flags[key.attribute])
    for variable in (key.variable, *key.hermes_variables):
        if environ.get(variable, "").strip():
            yield variable, environ[variable]
    if key.secret:
        yield from _secret_files(key, environ)
    if key.attribute in found.values:
        yield found.values[key.attribute]
    if f"{key.attribute}_file" in found.values:
        label, path = found.values[f"{key.attribute}_file"]
        yield label, _read_secret(key, str(path))
    if key.attribute == "db_dsn" and environ.get("DATABASE_URL", "").strip():
        yield "DATABASE_URL", environ["DATABASE_URL"]


def _secret_files(key: ConfigKey, environ: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the secret from the file that `CRAWLERD_*_FILE` names, and then from the systemd credential."""
    if path := environ.get(f"{key.variable}_FILE"):
        yield f"{key.variable}_FILE", _read_secret(key, path)
    credential = Path(environ.get("CREDENTIALS_DIRECTORY", ""), key.name)
    if not credential.is_absolute() or not credential.exists():
        return
    secret = read_saved(credential, MAX_FILE_BYTES)
    if secret.strip():  # the systemd units pass a blank credential when its file is absent
        yield f"the credential {key.name}", secret


def _read_secret(key: ConfigKey, path: str) -> str:
    """Reads a secret's file. An empty dbDsn file is an error, since no DSN would select the embedded database."""
    secret = read_saved(path, MAX_FILE_BYTES)
    if key.attribute == "db_dsn" and not secret.strip():
        raise ConfigError([f"{path} is empty; put the secret in it, or do not name the file"])
    return secret


def _contradictions(settings: Settings) -> Iterator[str]:
    if not settings.discovery_push_url and (settings.networks or settings.static_index_urls):
        yield "discoveryPushUrl: required for catalog sync"
    yield from _registry_contradictions(settings)
    yield from _signing_contradictions(settings)
    if not settings.roles:
        yield "roles: expected worker, web or both"
    if not settings.db_dsn and not settings.embedded_database:
        yield "dbDsn: required, because embeddedDatabase is off; set it or DATABASE_URL"


def _registry_contradictions(settings: Settings) -> Iterator[str]:
    if settings.registry_id == "registry":
        if not settings.registry_url:
            yield "plugins.registry.config.url: required for the classic registry"
        if settings.networks:
            yield "networks: the classic registry cannot list a network; use dediregistry or staticIndexUrls"
    elif settings.registry_retry_wait_min > settings.registry_retry_wait_max:
        yield "plugins.registry.config.retry_wait_min: must not be above retry_wait_max"


def _signing_contradictions(settings: Settings) -> Iterator[str]:
    if settings.signing_key and not (settings.signing_key_id and settings.participant_id):
        yield "signingKey: needs signingKeyId and participantId, which name the key in the registry"
    if settings.signing_key_id and not settings.signing_key:
        yield "signingKeyId: needs the key itself, from signingKeyFile or the credential signingKey"
