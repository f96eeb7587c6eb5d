"""Turns a fetched page into a rendered one."""

import hashlib
from dataclasses import replace

from crawlerd.errors import CrawlerdError, without_traceback
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.request import Fetches, FetchResult, Outcome
from crawlerd.site.formats.media import is_html
from crawlerd.site.formats.urls import site_of
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Change, Document
from crawlerd.site.model.records import Page, Reading
from crawlerd.site.options.plan import Plan
from crawlerd.site.parse import html
from crawlerd.site.parse.html import HtmlLinkExtractor
from crawlerd.site.parse.resolver import absolute
from crawlerd.site.render.assets import Assets
from crawlerd.site.render.loader import Loader, RenderContext, TransientFailure, reply_with
from crawlerd.site.render.messages import Open, Rendered


def is_wanted(plan: Plan, document: Document) -> bool:
    """Returns whether the run renders this page."""
    if not is_html(document.content_type) or document.body_truncated:
        return False
    if plan.options.render == "auto":
        return document.needs_javascript
    return plan.options.render == "always"


class Renderer:
    """Renders the pages of one run."""

    def __init__(self, plan: Plan, fetcher: Fetches) -> None:
        self._plan = plan
        self._fetcher = fetcher
        self.assets = Assets()

    def render(
        self, fetched: FetchResult, reading: Reading, context: RenderContext, jars: CookieJars
    ) -> FetchResult:
        """Raises NoBrowser. Any other problem is returned as a failed result."""
        from crawlerd.site.render.page_job import BrowserFailed

        document = fetched.document
        loader = Loader(self._plan, self._fetcher, self.assets, context, jars, document.url)
        try:
            result = self._read(fetched, self._run_in_browser(document, loader, context), loader, reading)
        except BrowserFailed as error:
            result = _failed(document, str(error))
        except TransientFailure as failure:
            reason = without_traceback(failure).result.reason or "it waited too long for the rate limit"
            result = _failed(document, f"a script or its data could not be fetched ({reason})")
            result.retryable = True
        result.loaded_bytes = loader.bytes_fetched
        return result

    def _run_in_browser(self, document: Document, loader: Loader, context: RenderContext) -> Rendered:
        from crawlerd.site.render.page_job import PageJob

        plan, config = self._plan, self._plan.config
        response = reply_with("", document)._replace(status=200)
        # The browser must read the bytes as crawlerd did, whatever charset the server declared.
        headers = [each for each in response.headers if each[0].lower() not in ("content-type", "refresh")]
        headers.append(("Content-Type", f"{document.content_type}; charset={document.charset}"))
        job = Open(
            plan.run_id,
            document.url,
            response._replace(headers=headers),
            config.user_agent,
            plan.options.wait_for,
            plan.options.requisites,
            config.max_response_bytes,
        )
        gap = context.limiter.gap(site_of(document.url), config)
        with context.browsers.borrow() as browser:
            return PageJob(browser, loader, config.fetch_timeout, gap, plan.site_concurrency).run(job)

    def _read(
        self, fetched: FetchResult, rendered: Rendered, loader: Loader, reading: Reading
    ) -> FetchResult:
        plan, served = self._plan, fetched.document
        if plan.options.wait_for and not rendered.was_ready:
            return _failed(served, "nothing matched the selector to wait for")
        document = replace(
            served,
            **vars(self._page_of(served, rendered, reading)),
            rendered=rendered.html,
            rendered_hash=hashlib.sha256(rendered.html.encode()).hexdigest(),
            rendering_cut=loader.is_cut or not rendered.was_ready,
            refused_request=loader.has_refused_own,
            private=served.private or loader.is_private,
        )
        if plan.config.skip_noindex and (document.noindex or document.noai):
            reason = "its scripts mark the page noindex or noai"
            document.filtered, document.filter_reason = True, reason
            return replace(
                fetched, document=document, outcome=Outcome.FILTERED, reason=reason, cause=Cause.NOINDEX
            )
        if fetched.earlier:
            document.change = _change_since(fetched.earlier.document, document)
        document.responses = [each.document for each in loader.responses]
        return replace(fetched, document=document, responses=loader.responses)

    def _page_of(self, served: Document, rendered: Rendered, reading: Reading) -> Page:
        """Reads the rendered markup. Scripts can add to the served page's directives, but not remove them."""
        config = self._plan.config
        extractor = HtmlLinkExtractor(config.max_links) if self._plan.options.follow_links else None
        location = absolute(rendered.location, served.url) or served.url
        markup = rendered.html.encode()
        page = html.describe(
            location,
            markup,
            config.agent_name,
            extractor,
            reading._replace(routes=True),
            charset=served.charset,
        )
        return replace(
            page,
            noindex=page.noindex or served.noindex,
            noai=page.noai or served.noai,
            nofollow=page.nofollow or served.nofollow,
            language=page.language or served.language,
            refresh_url=absolute(rendered.redirect_url, location)
            if rendered.redirect_url
            else served.refresh_url,
            needs_javascript=False,
        )


def _change_since(earlier: Document, document: Document) -> Change:
    """A rendered page is unchanged only if both its served bytes and its rendering are."""
    if document.change == "unchanged" and earlier.rendered_hash == document.rendered_hash:
        return "unchanged"
    return "changed"


def _failed(served: Document, why: str) -> FetchResult:
    reason = f"it could not be rendered: {why}"
    document = Document(
        url=served.url, requested_url=served.requested_url, status=served.status, status_text="not rendered"
    )
    return FetchResult(document, Outcome.FAILED, reason, CrawlerdError(reason), cause=Cause.NOT_RENDERED)
