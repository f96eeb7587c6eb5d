"""A page's main content, as Markdown or plain text."""

from collections.abc import Callable

from crawlerd.errors import ConfigError
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.media import is_html

FORMS = ("markdown", "text")


def main_content(form: str) -> Callable[[Document], str]:
    """Returns the extractor of a form. Raises ConfigError for an unknown form, or if the extra is missing."""
    if form not in FORMS:
        raise ConfigError([f"content: expected one of {', '.join(FORMS)}"])
    try:
        import trafilatura
    except ImportError:
        raise ConfigError(
            ["content: it needs an extra: in crawlerd's checkout, run pip install '.[content]'"]
        ) from None

    def extract(document: Document) -> str:
        if not is_html(document.content_type):
            return document.text
        output = "markdown" if form == "markdown" else "txt"
        return trafilatura.extract(document.text, url=document.url, output_format=output) or ""

    return extract


def extract_content(document: Document, form: str = "markdown") -> str:
    """Returns a page's main content as `markdown` or `text`, and any other text document whole."""
    return main_content(form)(document)
