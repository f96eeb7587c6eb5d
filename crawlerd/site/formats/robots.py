"""robots.txt, as RFC 9309 defines it. No I/O."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import quote

import webencodings

from crawlerd.site.formats.urls import tidy_escapes
from crawlerd.text import printable

MAX_ROBOTS_BYTES = 500 * 1024
_MAX_DELAY_SECONDS = 86400.0
_BOM = re.compile(b"\xef(\xbb\xbf?)?")  # some real files start with only part of a BOM
_TOKEN = re.compile(r"\*(?!\S)|[A-Za-z_-]*")
_DELAY = re.compile(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+")
_BEFORE_PATH = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*://[^/?#]*)?")
_SAFE = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in "\"<>`{}'^")


def product_token(user_agent: str) -> str:
    """Returns the name by which robots.txt matches a user agent: `MJ12bot/1.4` gives `mj`."""
    token = _TOKEN.match(user_agent.strip())
    return token[0].lower() if token else ""


def _normalize_escapes(text: str) -> str:
    """Section 2.2.2: both sides are compared with the same characters escaped."""
    return tidy_escapes(quote(text, _SAFE, errors="surrogateescape"))


class _Rule(NamedTuple):
    allows: bool
    pattern: str
    pieces: list[str]
    anchored: bool

    @classmethod
    def of(cls, allows: bool, value: str) -> Self:
        pattern = _normalize_escapes(value)
        pieces = [piece.replace("$", "%24") for piece in pattern.removesuffix("$").split("*")]
        return cls(allows, pattern, pieces, pattern.endswith("$"))

    def matches(self, path: str) -> bool:
        """Matches each piece between wildcards at its earliest position, so there is no backtracking."""
        if not path.startswith(self.pieces[0]):
            return False
        at = len(self.pieces[0])
        if len(self.pieces) == 1:
            return not self.anchored or at == len(path)
        for piece in self.pieces[1:-1]:
            if (found := path.find(piece, at)) < 0:
                return False
            at = found + len(piece)
        return path.endswith(self.pieces[-1], at) if self.anchored else path.find(self.pieces[-1], at) >= 0


@dataclass
class _Group:
    agents: list[str] = field(default_factory=list)
    rules: list[_Rule] = field(default_factory=list)
    delays: list[tuple[int, float]] = field(default_factory=list)
    """Pairs of the number of agents named so far and a delay. A delay does not apply to agents named after it."""
    closed: bool = False
    """True once the group has a rule. A User-agent line then begins a new group."""

    def read(self, name: bytes, value: str) -> None:
        if name in (b"allow", b"disallow"):
            self.closed = True
            if value:
                self.rules.append(_Rule.of(name == b"allow", value))
        elif name == b"crawl-delay" and _DELAY.fullmatch(value):
            self.delays.append((len(self.agents), min(float(value), _MAX_DELAY_SECONDS)))


class _AgentRules(NamedTuple):
    agent: str | None
    rules: list[_Rule]
    delay: float | None


class Robots:
    """A parsed robots.txt. An `agent` is a product token or a whole User-Agent value."""

    def __init__(self) -> None:
        self.sitemaps: list[str] = []
        """The URLs of the `Sitemap:` lines."""
        self._groups: list[_Group] = []
        self._by_agent: dict[str, _AgentRules] = {}

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Never fails. Only the first 500 KiB count, without a last line that the limit cuts."""
        if len(body) > MAX_ROBOTS_BYTES:
            body = body[: max(body.rfind(end, 0, MAX_ROBOTS_BYTES + 1) for end in (b"\n", b"\r")) + 1]
        text, encoding = webencodings.decode(body, "utf-8")
        if encoding.name != "utf-8":  # other files stay bytes, since paths are compared byte by byte
            body = text.encode()
        robots, bom = cls(), _BOM.match(body)
        for line in body[bom.end() if bom else 0 :].splitlines():
            name, colon, value = line.partition(b"#")[0].partition(b":")
            if colon:
                robots._read(name.strip().lower(), value.strip().decode("utf-8", "surrogateescape"))
        return robots

    def allows(self, agent: str, url: str) -> bool:
        """`url` may be absolute or a path. The longest match wins, and Allow wins a tie."""
        rules = self._rules_for(agent).rules
        if not rules:
            return True
        path = _BEFORE_PATH.sub("", url, count=1).partition("#")[0]
        path = (
            _normalize_escapes(path if path.startswith("/") else f"/{path}")
            .replace("*", "%2A")
            .replace("$", "%24")
        )
        return path == "/robots.txt" or next((rule.allows for rule in rules if rule.matches(path)), True)

    def crawl_delay(self, agent: str) -> float | None:
        """In seconds, up to a day."""
        return self._rules_for(agent).delay

    def rules(self, agent: str) -> list[str]:
        """Returns the lines that apply: the User-agent line, then the sorted disallows, then the sorted allows."""
        selected = self._rules_for(agent)
        lines = [f"user-agent: {selected.agent}"] if selected.agent else []
        for name, allows in (("disallow", False), ("allow", True)):
            lines += sorted({f"{name}: {rule.pattern}" for rule in selected.rules if rule.allows == allows})
        return lines

    def _read(self, name: bytes, value: str) -> None:
        if name == b"user-agent":
            if not self._groups or self._groups[-1].closed:
                self._groups.append(_Group())
            self._groups[-1].agents.append(product_token(value))
        elif name == b"sitemap":
            if value:
                self.sitemaps.append(printable(value, 8192))
        elif self._groups:
            self._groups[-1].read(name, value)

    def _rules_for(self, agent: str) -> _AgentRules:
        if agent not in self._by_agent:
            name = self._name_for(agent)
            groups = [group for group in self._groups if name in group.agents]
            rules = [rule for group in groups for rule in group.rules]
            rules.sort(key=lambda rule: (len(rule.pattern), rule.allows), reverse=True)
            self._by_agent[agent] = _AgentRules(name, rules, _delay_for(name, groups))
        return self._by_agent[agent]

    def _name_for(self, agent: str) -> str | None:
        """Returns the agent's own token if a group names it, or else `*` if a group has that."""
        token = agent.partition("/")[0].strip().lower()
        for name in (token, "*"):
            if name and any(name in group.agents for group in self._groups):
                return name
        return None


def _delay_for(agent: str | None, groups: list[_Group]) -> float | None:
    delays = []
    for group in groups:
        position = group.agents.index(agent or "")
        for agents_before, delay in group.delays:
            if position < agents_before:
                delays.append(delay)
                break
    return max(delays, default=None)
