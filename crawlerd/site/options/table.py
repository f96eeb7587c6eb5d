"""A crawl's options, defined once. The command, `crawl()`, the REST API and the console's form derive theirs.

Each of them parses its input into `Chosen`, merges that over its defaults, and calls `apply`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from typing import Any, get_args

from crawlerd.site.config import Config
from crawlerd.site.content.main_content import FORMS
from crawlerd.site.formats.media import DEFAULT_CONTENT_TYPES, WITH_DOCUMENTS
from crawlerd.site.options import kinds
from crawlerd.site.options.crawl_options import CrawlOptions, Render, Scope, shape_of
from crawlerd.site.options.kinds import Kind

Chosen = Mapping[str, object]
"""Parsed values by the option's name. An option that is absent keeps the value that it has."""


class Part(Enum):
    """The record that holds an option's value: CrawlOptions, its Budget, or Config."""

    RUN = auto()
    BUDGET = auto()
    CONFIG = auto()


@dataclass(frozen=True)
class Remote:
    """How callers of the REST API and the console may use an option."""

    kind: Kind | None = None
    """The REST key's kind, if it differs from the flag's."""
    default: object = None
    """The REST default as JSON, if it differs from the record's own."""
    stricter: Callable[[Any, Any], object] | None = None
    """If set, picks the stricter of the node's value and the caller's."""


@dataclass(frozen=True)
class Option:
    name: str
    """The keyword of `crawl()`, the REST key and the form's field."""
    kind: Kind
    help: str
    _: KW_ONLY
    flags: str = ""
    """The command's flags, separated by spaces. A flag that starts with `--no-` turns a switch off."""
    part: Part = Part.RUN
    field: str = ""
    """The record's field, if it is not called `name`."""
    default: str | None = None
    """The default of the command, `crawl()` and the console, as text, if it differs from the record's default."""
    remote: Remote | None = Remote()
    """None if the REST API and the console do not offer the option."""
    label: str = ""
    """The field's label in the console's form. Without a label, the form lacks the option."""
    blank: str = ""
    """What the form shows in an empty field."""
    shapes_output: bool = False
    """The option affects only the output, so an export or a resume may override the run's value."""

    @property
    def json_kind(self) -> Kind:
        if self.remote and self.remote.kind:
            return self.remote.kind
        return self.kind


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return [*first, *second]


ALL_LINKS = 1_000_000
_HERMES_LIMIT = Remote(kinds.HERMES_LIMIT)

# Where two rows share a field, the later one wins.
OPTIONS = (
    Option("seeds", kinds.URLS, "Where the crawl starts.", remote=Remote(kinds.HERMES_URLS),
           label="URLs, one on each line"),
    Option("sitemaps", kinds.URLS, "A sitemap whose entries are seeds too.", flags="--sitemap",
           remote=Remote(kinds.HERMES_URLS)),
    Option("robots_sitemaps", kinds.SWITCH, "Do not read the sitemaps that robots.txt names, or /sitemap.xml.",
           flags="--no-robots-sitemaps", default="true"),
    Option("widen_on_redirect", kinds.SWITCH, "Do not add where a seed redirects to the scope.",
           flags="--no-widen-on-redirect", default="true"),
    Option("follow_refresh", kinds.SWITCH, "Do not follow a meta refresh.",
           flags="--no-follow-refresh", default="true"),
    Option("keep_to_scope", kinds.SWITCH, "Also keep the pages that redirects lead to outside the scope.",
           flags="--no-keep-to-scope", default="true"),
    Option("drop_copies", kinds.SWITCH, "Write /a, /a/ and /a/index.html even if their bytes are the same.",
           flags="--no-drop-copies", default="true", remote=None),
    Option("follow_links", kinds.SWITCH, "Fetch more than the seeds and the sitemaps' entries.",
           remote=Remote(default=False)),
    Option("depth", kinds.DEPTH, "Link hops, or screen, standard, deep (0, 2, 4). Default: any.", flags="--depth",
           default="any", remote=Remote(kinds.HERMES_DEPTH), label="Link hops", blank="any"),
    Option("max_depth", kinds.HOPS, "Link hops, in place of `depth`.", field="depth"),
    Option("scope", kinds.one_of(get_args(Scope)), "Where links may lead. Default: site.", flags="--scope",
           default="site", label="Scope"),
    Option("include", kinds.PATTERNS, "Follow only links that match.", flags="--include",
           label="Only links that match"),
    Option("exclude", kinds.PATTERNS, "Follow no links that match.", flags="--exclude",
           label="No links that match"),
    Option("max_pages", kinds.LIMIT, "Default: 500, but none for a link check; -1 for no limit.", flags="--max-pages",
           part=Part.BUDGET, field="pages", remote=_HERMES_LIMIT, label="Most pages", blank="500"),
    Option("max_bytes", kinds.LIMIT, "Stop after this many bytes of bodies.", flags="--max-bytes",
           part=Part.BUDGET, field="bytes", remote=_HERMES_LIMIT),
    Option("max_duration", kinds.TIME_LIMIT, "Stop after, say, 90s or 1h30m. Default: no limit.",
           flags="--max-duration", part=Part.BUDGET, field="duration", default="0",
           remote=Remote(kinds.HERMES_DURATION), label="Time limit", blank="none"),
    Option("max_host_pages", kinds.LIMIT, "Pages for each host.", flags="--max-host-pages",
           part=Part.BUDGET, field="host_pages", remote=_HERMES_LIMIT),
    Option("max_host_errors", kinds.LIMIT, "Leave a host after N failures in a row.", flags="--max-host-errors",
           part=Part.BUDGET, field="errors", remote=_HERMES_LIMIT),
    Option("max_links", kinds.integer(1, ALL_LINKS), "Links taken from one page. Default: all.", flags="--max-links",
           part=Part.CONFIG, default=str(ALL_LINKS)),
    # Runs share a site's pace, so a remote caller's long delay would hold up the others.
    Option("delay", kinds.TIME, "Between requests to one site. Default: 250ms.", flags="--delay",
           part=Part.CONFIG, field="per_host_delay", remote=Remote(kinds.time_between("0", "1m"), stricter=max)),
    Option("concurrency", kinds.integer(1, 1024), "Requests in flight. Default: 10.", flags="--concurrency",
           part=Part.CONFIG, remote=Remote(stricter=min)),
    Option("timeout", kinds.time_between("100ms", "1h"), "For one attempt, body included. Default: 20s.",
           flags="--timeout", part=Part.CONFIG, field="fetch_timeout", remote=Remote(stricter=min)),
    Option("max_body", kinds.SIZE, "The most bytes of one body. Default: 10MB.", flags="--max-body",
           part=Part.CONFIG, field="max_response_bytes", remote=Remote(stricter=min)),
    Option("content_types", kinds.MEDIA_TYPES, "Keep only these, or */*. Default: HTML, text, JSON, XML, RSS and PDF.",
           flags="--content-type", part=Part.CONFIG),
    Option("denied_hosts", kinds.HOSTS, "Never contact this host or its subdomains.", flags="--deny-host",
           part=Part.CONFIG, remote=Remote(stricter=_union)),
    Option("user_agent", kinds.TEXT, "The part before / is the name that robots.txt is read for.",
           flags="--user-agent", part=Part.CONFIG, remote=None),
    Option("headers", kinds.HEADER_LINES, "For the seeds' origins only.", flags="--header -H",
           remote=Remote(kinds.HEADER_OBJECT)),
    Option("cookies", kinds.COOKIE_FILE, "A cookies.txt file, for the seeds' origins only.", flags="--cookies",
           remote=Remote(kinds.COOKIE_OBJECT)),
    Option("expect", kinds.SELECTOR, "Stop at the first page without this element, as when a login is lost.",
           flags="--expect"),
    Option("skip_noindex", kinds.SWITCH, "Leave out pages marked noindex or noai.", flags="--skip-noindex",
           part=Part.CONFIG),
    Option("allow_private_hosts", kinds.SWITCH, "Allow loopback and private addresses.",
           flags="--allow-private-hosts", part=Part.CONFIG, remote=None),
    Option("requisites", kinds.SWITCH, "Also fetch the images, scripts, styles and fonts that pages need.",
           flags="--requisites"),
    Option("check_links", kinds.SWITCH, "Report broken links and fragments, and exit 1 if there are any.",
           flags="--check-links", label="Check links"),
    Option("internal_only", kinds.SWITCH, "Check only the links to the seeds' sites.", flags="--internal-only"),
    Option("accept", kinds.STATUSES, "Count a link with this status as working.", flags="--accept"),
    Option("structured_data", kinds.SWITCH, "Add each page's microdata and Open Graph.", flags="--structured-data"),
    Option("render", kinds.one_of(get_args(Render)), "Run pages' scripts in a browser. Default: never.",
           flags="--render", default="never", label="Run scripts"),
    Option("wait_for", kinds.TEXT._replace(metavar="CSS"), "A rendered page is ready once this matches.",
           flags="--wait-for"),
    Option("allow_post", kinds.PATTERNS, "Let a rendered page POST to its own site's URLs that match.",
           flags="--allow-post"),
    Option("name", kinds.TEXT, "Make it a durable run of this dataset.", flags="--name", label="Dataset"),
    Option("keep", kinds.TIME, "How long the dataset's older runs stay, such as 30d.", flags="--keep"),
    Option("every", kinds.TIME, "Have the daemon crawl the dataset this often, such as 24h; 0 ends that.",
           flags="--every", label="Repeat every", blank="never"),
    Option("notify", kinds.NOTIFY_URL, "Post a signed summary there when the run ends.", flags="--notify"),
    Option("allow_removals", kinds.SWITCH, "Let the run remove over a fifth of its dataset.",
           flags="--allow-removals"),
    Option("content", kinds.one_of(FORMS), "Add each page's main content to the output.", flags="--content",
           label="Main content", shapes_output=True),
    Option("select", kinds.ANY_SELECTOR, "The main content is what these selectors match.", flags="--select",
           remote=Remote(kinds.SELECTOR),           shapes_output=True),
    Option("drop", kinds.SELECTORS, "Leave what this selector matches out of the content.", flags="--drop",
           shapes_output=True),
    Option("rows", kinds.SELECTOR, "Write a row for each match.", flags="--rows", shapes_output=True),
    Option("columns", kinds.COLUMNS, "Write a table with this column: CSS, CSS@href or Product.offers.price.",
           flags="--column", shapes_output=True),
    Option("fields", kinds.FIELDS, "Write only these keys of JSON Lines or CSV.", flags="--fields", shapes_output=True),
)  # fmt: skip

BY_NAME = {option.name: option for option in OPTIONS}
OUTPUT_OPTIONS = tuple(option for option in OPTIONS if option.shapes_output)


def whole_site_defaults() -> dict[str, object]:
    """Returns the defaults of the command, `crawl()` and the console, which suit collecting a whole site."""
    return {each.name: each.kind.parse(each.default) for each in OPTIONS if each.default is not None}


def apply(chosen: Chosen, options: CrawlOptions, config: Config) -> tuple[CrawlOptions, Config]:
    """Returns the records with the chosen values in their fields."""
    budget = replace(options.budget, **_fields(chosen, Part.BUDGET))
    options = replace(options, budget=budget, **_fields(chosen, Part.RUN))
    config = replace(config, **_fields(chosen, Part.CONFIG))
    if config.content_types == DEFAULT_CONTENT_TYPES and not options.columns and shape_of(options).content:
        config = replace(config, content_types=WITH_DOCUMENTS)
    return options, config


def no_looser_than(node: Config, chosen: Chosen) -> Chosen:
    """Returns a remote caller's values, with the node's own wherever those are stricter."""
    allowed = {}
    for name, value in chosen.items():
        option = BY_NAME[name]
        if option.remote is None:
            continue
        if option.remote.stricter:
            value = option.remote.stricter(getattr(node, option.field or name), value)
        allowed[name] = value
    return allowed


def _fields(chosen: Chosen, part: Part) -> dict[str, Any]:
    given = [option for option in OPTIONS if option.part is part and option.name in chosen]
    return {option.field or option.name: chosen[option.name] for option in given}
