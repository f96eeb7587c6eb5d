"""Decides whether a request may be conditional, so that a 304 reuses the URL's earlier capture. No I/O."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from email.utils import format_datetime

from crawlerd.ids import fingerprint
from crawlerd.site.config import Config
from crawlerd.site.fetch.http import FetchState, is_wanted
from crawlerd.site.fetch.request import Earlier, FetchRequest
from crawlerd.site.formats.media import is_html
from crawlerd.site.model.document import Document
from crawlerd.site.model.records import Reading


def conditions(
    state: FetchState, config: Config, earlier: Earlier | None, sent: Mapping[str, str]
) -> dict[str, str]:
    """Returns the headers that make a request conditional. `sent` holds its cookies."""
    request, progress = state.request, state.progress
    if not progress.chain and (request.etag or request.if_modified_since):
        return _headers(request.etag, request.if_modified_since)
    if earlier is None or progress.private or earlier.document.private:
        return {}
    if _is_same_variant(earlier.document, config, sent) and _is_reusable(earlier, request, config):
        return _headers(earlier.document.etag, earlier.document.last_modified)
    return {}


def cookie_variant(received: Iterable[tuple[str, str]], sent: Mapping[str, str]) -> str:
    """Returns a hash of the cookies that were sent, if the reply varies with them."""
    if "Cookie" in sent and "cookie" in _varies_with(received):
        return fingerprint(*sorted(sent["Cookie"].split("; ")))
    return ""


def _headers(etag: str, since: datetime | None) -> dict[str, str]:
    if etag:
        return {"If-None-Match": etag}
    if since:
        return {"If-Modified-Since": format_datetime(since.astimezone(UTC), usegmt=True)}
    return {}


def _varies_with(received: Iterable[tuple[str, str]]) -> list[str]:
    listed = ",".join(value for name, value in received if name.lower() == "vary")
    return listed.lower().replace(",", " ").split()


def _is_same_variant(stored: Document, config: Config, sent: Mapping[str, str]) -> bool:
    """RFC 9111 section 4.1. Without credentials, requests differ only in their agent and cookies."""
    names = _varies_with(stored.headers)
    if "*" in names:
        return False
    if "user-agent" in names and stored.user_agent != config.user_agent:
        return False
    return stored.cookie_variant == cookie_variant(stored.headers, sent)


def _is_reusable(earlier: Earlier, request: FetchRequest, config: Config) -> bool:
    """Returns whether the earlier capture has everything that this request needs."""
    stored = earlier.document
    if request.needs_body and not earlier.has_body:
        return False
    if request.may_reuse and not request.may_reuse(stored):
        return False
    if not is_wanted(stored.content_type, request.purpose, config):
        return False
    if not _was_read_for(stored, request.reading):
        return False
    if config.skip_noindex and (stored.noindex or stored.noai):
        return False
    if stored.body_truncated:
        return stored.size >= config.max_response_bytes
    if request.take_links and is_html(stored.content_type):
        return _has_all_links(stored, config)
    return True


def _was_read_for(stored: Document, reading: Reading) -> bool:
    if stored.content_type == "text/css":
        return stored.requisites is not None or not reading.requisites
    if not is_html(stored.content_type):
        return True
    if reading.expect:
        return False
    needed = (
        (reading.structured_data, stored.microdata),
        (reading.requisites, stored.requisites),
        (reading.targets, stored.targets),
    )
    return all(part is not None for is_asked_for, part in needed if is_asked_for)


def _has_all_links(stored: Document, config: Config) -> bool:
    if stored.links is None:
        return False
    return not stored.links_capped or len(stored.links) >= config.max_links
