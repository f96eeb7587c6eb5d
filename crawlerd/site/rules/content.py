"""A page's main content, as Markdown or plain text."""

from collections.abc import Callable

from crawlerd.errors import ConfigError
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.media import is_html

FORMS = ("markdown", "text")


def main_content(form: str) -> Callable[[Document], str]:
    try:
        import trafilatura
    except ImportError:
        raise ConfigError(
            ["--content needs an extra: in crawlerd's checkout, run pip install '.[content]'"]
        ) from None

    def extract(document: Document) -> str:
        if not is_html(document.content_type):
            return document.text
        output = "markdown" if form == "markdown" else "txt"
        return trafilatura.extract(document.text, url=document.url, output_format=output) or ""

    return extract
