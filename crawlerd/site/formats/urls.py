"""URLs: resolving, normalising, detecting duplicates and finding the site. No I/O."""

import re
from functools import cache, lru_cache

import ada_url
from publicsuffixlist import PublicSuffixList

from crawlerd.errors import CrawlerdError
from crawlerd.net.errors import Forbidden
from crawlerd.net.guard import Guard, literal_address
from crawlerd.net.target import MAX_URL_BYTES, RequestTarget

TRACKING_PARAMETERS = frozenset(
    (
        *("utm_source", "utm_medium", "utm_campaign", "utm_term", "utm_content", "utm_id", "gclid", "fbclid"),
        *("msclkid", "mc_cid", "mc_eid", "ref", "referrer", "_ga", "_gl", "yclid", "igshid", "s_kwcid"),
        *("vero_id", "wickedid"),
    )
)
_SESSION_NAMES = r"jsessionid|phpsessid|aspsessionid[a-z]*|cfid|cftoken|oscsid|zenid"
# A name such as `sid` may also be a story's or shop's id, so it counts only with a value of 26 characters or more.
_SESSION = rf"(?:{_SESSION_NAMES})=[^/;&]*|(?:sid|sessid|session_?id)=[0-9a-z]{{26,}}"
_SESSION_PARAMETER = re.compile(_SESSION, re.IGNORECASE)
_SESSION_IN_PATH = re.compile(rf";(?:{_SESSION})|/\(S\([0-9a-z]{{24}}\)\)(?=/)", re.IGNORECASE)
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}|%")
_UNRESERVED = re.compile("[A-Za-z0-9._~-]")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
_ABSOLUTE = re.compile(r"https?://[^/\\?#]", re.IGNORECASE)
_MAX_HOST_BYTES = 253


class InvalidUrl(CrawlerdError, ValueError):
    """Not an http or https URL that can be fetched."""


def resolve(reference: str, base: str | None = None) -> str:
    """The WHATWG URL Standard's parse and serialisation, as a browser does it."""
    try:
        return ada_url.normalize_url(reference) if base is None else ada_url.join_url(base, reference)
    except ValueError:
        raise InvalidUrl("it cannot be parsed as a URL") from None


def tidy_escapes(text: str) -> str:
    """Decodes escaped unreserved characters and upper-cases other escapes (RFC 3986 section 6.2.2)."""

    def tidy(escape: re.Match[str]) -> str:
        if escape[0] == "%":  # a bare % could form a new escape with what is decoded after it
            return "%25"
        char = chr(int(escape[0][1:], 16))
        return char if _UNRESERVED.match(char) else escape[0].upper()

    return _ESCAPE.sub(tidy, text) if "%" in text else text


def normalize_resolved(url: str) -> str:
    """As `normalize_url`, for the result of `resolve`."""
    try:
        target = RequestTarget.split(url)
    except Forbidden:
        raise InvalidUrl("the scheme must be http or https") from None
    path, mark, query = target.path.partition("?")
    normal = f"{target.origin}{tidy_escapes(path)}{mark}{query}"
    if len(normal) > MAX_URL_BYTES or len(target.host) > _MAX_HOST_BYTES:
        raise InvalidUrl(
            f"it is longer than {MAX_URL_BYTES} bytes, or its host longer than {_MAX_HOST_BYTES}"
        )
    return normal


def normalize_url(url: str) -> str:
    """Returns the canonical form of an absolute http(s) URL. Raises InvalidUrl for any other text.

    Scheme and host become lower case (and punycode); a default port, the fragment and any credentials are removed;
    dot segments are resolved. The path's case, `//`, `%2F` and the query are kept.
    """
    url = url.strip()
    if _CONTROL.search(url):
        raise InvalidUrl("it holds a control character")
    if not _ABSOLUTE.match(url):
        raise InvalidUrl("it must start with http:// or https:// and a host")
    return normalize_resolved(resolve(url))


def public_url(url: str) -> str:
    """Checks an untrusted URL without DNS, and returns it normalised.

    Raises InvalidUrl for other schemes, embedded credentials, and hosts whose name or literal address is private.
    """
    normal = normalize_url(url)
    try:
        if (target := RequestTarget.parse(url)).userinfo:
            raise InvalidUrl("it holds credentials")
        Guard().check(target.host)
    except Forbidden as error:
        raise InvalidUrl(str(error)) from None
    return normal


def duplicate_key(url: str) -> str:
    """Returns a normalised URL with its parameters sorted by name, and without those that identify a visitor."""
    base, _, query = url.partition("?")
    if ";" in base or "(" in base:
        base = _SESSION_IN_PATH.sub("", base)
    if not query:
        return base
    pairs = [pair for pair in query.split("&") if pair and not _identifies_a_visitor(pair)]
    return f"{base}?{'&'.join(sorted(pairs, key=lambda pair: pair.partition('=')[0]))}" if pairs else base


def _identifies_a_visitor(pair: str) -> bool:
    return pair.partition("=")[0] in TRACKING_PARAMETERS or bool(_SESSION_PARAMETER.fullmatch(pair))


@cache
def _suffixes() -> PublicSuffixList:
    # Encoding every rule as punycode would take nine tenths of the time.
    return PublicSuffixList(accept_encoded_idn=False)


@lru_cache(maxsize=8192)
def registrable_domain(host: str) -> str:
    """The site that a host belongs to, by the Public Suffix List: lower case, punycode, without a port.

    An IP address, or a host that has no registrable domain (`localhost`, `co.uk`), is its own site.
    """
    name = host.strip()
    if name.count(":") > 1 and not name.startswith("["):
        name = f"[{name}]"
    try:
        name = RequestTarget.parse(f"http://{name}/").host.rstrip(".")
    except Forbidden:
        return name.lower()
    if literal_address(name):
        return name.strip("[]")
    domain = _suffixes().privatesuffix(ada_url.idna_to_unicode(name))
    return ".".join(name.split(".")[-1 - domain.count(".") :]) if domain else name


def site_of(url: str) -> str:
    """Returns the registrable domain of a normalised URL."""
    return registrable_domain(url.split("/", 3)[2])


def is_same_site(one: str, other: str) -> bool:
    """Whether two URLs or hosts share a registrable domain. Scheme and port do not matter."""
    sites = [
        site_of(normalize_url(each)) if "://" in each else registrable_domain(each) for each in (one, other)
    ]
    return sites[0] == sites[1]
