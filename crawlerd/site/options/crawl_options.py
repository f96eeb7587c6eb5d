"""What one run is asked to do, and what can be wrong with that. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from inspect import iscoroutinefunction
from typing import Literal, get_args

from crawlerd.errors import ConfigError
from crawlerd.site.config import Budget, Depth
from crawlerd.site.content.main_content import selector_problems
from crawlerd.site.fetch.credentials import Cookie, header_problems
from crawlerd.site.model.document import Document
from crawlerd.site.options.shape import Shape
from crawlerd.site.report.result import FetchError

MAX_SEEDS = 100_000
_SHORTEST_SCHEDULE = 60

Render = Literal["never", "auto", "always"]
Scope = Literal["site", "host", "prefix", "any"]


@dataclass(frozen=True, kw_only=True)
class CrawlOptions:
    """One run. It needs at least one seed or sitemap."""

    seeds: Sequence[str] = ()
    sitemaps: Sequence[str] = ()
    """The entries of these sitemaps become further seeds."""
    run_id: str = ""
    depth: Depth | int | None = Depth.STANDARD
    """A level, a number of link hops, or None for no limit."""
    budget: Budget = field(default_factory=Budget)
    follow_links: bool = True
    scope: Scope = "site"
    """Where links may lead: a seed's registrable domain, its host and port, its folder, or anywhere."""
    include: Sequence[str] = ()
    """Regular expressions. If there are any, a link must match one."""
    exclude: Sequence[str] = ()
    linear_patterns: bool = False
    """Reads the patterns as RE2 does, within limits, so that untrusted patterns cannot hang the crawl."""
    robots_sitemaps: bool = False
    """Also reads the sitemaps that the seeds' robots.txt names. Their entries count as links of the seed."""
    widen_on_redirect: bool = False
    """Adds the target of a seed's redirect to the scope."""
    follow_refresh: bool = False
    keep_to_scope: bool = False
    """Leaves out a page that a link's redirect leads to, if it is outside the scope."""
    drop_copies: bool = False
    """Yields one of /a, /a/ and /a/index.html if their bytes are the same."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """These and the cookies are sent only to the origins of the seeds or, if there are none, of the sitemaps."""
    cookies: Sequence[Cookie] = ()
    expect: str = ""
    """A CSS selector that every page matches while the login holds. The first page without a match ends the run."""
    name: str = ""
    """The dataset that a durable run belongs to."""
    keep: float = 0
    """Seconds for which the dataset's older runs stay. 0 leaves that as it is."""
    every: float | None = None
    """Has the daemon repeat the run after this many seconds, again and again. 0 ends that, and None leaves it."""
    notify: str = field(default="", repr=False)
    """A URL that gets a signed summary when a durable run ends."""
    allow_removals: bool = False
    """Lets the run remove over 2 pages and over a fifth of its dataset."""
    content: str = ""
    """`markdown` or `text`. A page whose main content is the same then counts as unchanged."""
    select: str = ""
    """A CSS selector for the main content."""
    drop: Sequence[str] = ()
    """CSS selectors for what to leave out of it."""
    fields: Sequence[str] = ()
    """The keys of JSON Lines; all if empty."""
    rows: str = ""
    """A CSS selector. The output has one row for each match."""
    columns: Sequence[str] = ()
    """Each is NAME=CSS, NAME=CSS@ATTRIBUTE, or a path into structured data such as NAME=Product.offers.price."""
    requisites: bool = False
    """Also fetches the images, scripts, styles and fonts that pages need, wherever they are."""
    check_links: bool = False
    internal_only: bool = False
    """Checks only the links to the seeds' sites."""
    accept: Sequence[int] = ()
    """The statuses that a link check counts as working."""
    structured_data: bool = False
    """Also reads microdata and Open Graph."""
    render: Render = "never"
    """Whether a browser runs pages' scripts. `auto` renders the pages that look empty without them."""
    wait_for: str = ""
    """A CSS selector. A rendered page is ready once something matches it."""
    allow_post: Sequence[str] = ()
    """Regular expressions. A rendered page may POST to URLs of its own site that match one."""
    idle_poll: float = 0.25
    on_document: Callable[[Document], object] | None = None
    """An error in a callback ends the run, and is raised as the cause of a CrawlError."""
    on_failure: Callable[[FetchError], object] | None = None


def shape_of(options: CrawlOptions) -> Shape:
    return Shape.of(
        options.content, options.select, options.drop, options.fields, options.rows, options.columns
    )


def check_in_memory(options: CrawlOptions) -> None:
    """Raises ConfigError for options that only a durable run can honour."""
    if options.notify:
        raise ConfigError(["notify: it needs a durable run"])
    if options.name:
        raise ConfigError(
            ["name: a dataset needs a durable run; use `crawlerd crawl --name` or POST /v1/runs"]
        )


def problems_of(options: CrawlOptions) -> Iterator[str]:
    yield from _target_problems(options)
    for name, limit in asdict(options.budget).items():
        if not isinstance(limit, int | float | None):
            yield f"budget: expected a number for {name}, got {limit!r}"
    if not re.fullmatch(r"[\w.-]{0,100}", options.run_id):
        yield "run_id: expected up to 100 letters, digits, dots and dashes"
    for name in ("on_document", "on_failure"):
        if iscoroutinefunction(getattr(options, name)):
            yield f"{name}: expected a plain function, since nothing would await an async one"
    if options.expect:
        yield from selector_problems("expect", options.expect)
    if (options.internal_only or options.accept) and not options.check_links:
        yield "internal_only and accept: they apply to a link check, so they need check_links"
    yield from _dataset_problems(options)
    yield from _render_problems(options)
    yield from shape_of(options).problems()
    yield from header_problems(options.headers)


def _target_problems(options: CrawlOptions) -> Iterator[str]:
    for name in ("seeds", "sitemaps", "include", "exclude", "allow_post"):
        if isinstance(getattr(options, name), str):
            yield f"{name}: expected a list, not one string"
    if not 0 < len(options.seeds) + len(options.sitemaps) <= MAX_SEEDS:
        yield f"at least one of seeds or sitemaps is required, and at most {MAX_SEEDS} in all"
    is_hops = isinstance(options.depth, int) and options.depth >= 0
    if not is_hops and not isinstance(options.depth, Depth | None):
        yield "depth: expected a Depth, a number of hops or None"
    if options.scope not in get_args(Scope):
        yield f"scope: expected one of {', '.join(get_args(Scope))}"


def _render_problems(options: CrawlOptions) -> Iterator[str]:
    if options.render not in get_args(Render):
        yield f"render: expected one of {', '.join(get_args(Render))}"
    if options.wait_for:
        yield from selector_problems("wait_for", options.wait_for)
        if options.render == "never":
            yield "wait_for: it applies to rendered pages, so render must be auto or always"


def _dataset_problems(options: CrawlOptions) -> Iterator[str]:
    if options.name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", options.name):
        yield "name: expected up to 100 letters, digits, dots, dashes and underscores"
    if options.every and options.every < _SHORTEST_SCHEDULE:
        yield "every: expected at least 1m, or 0 to end the schedule"
    if options.every and (options.headers or options.cookies):
        yield "every: a schedule cannot have headers or cookies, since those are erased when a run ends"
    for name in ("keep", "every", "allow_removals"):
        if getattr(options, name) and not options.name:
            yield f"{name}: it applies to a dataset, so it needs a name"
