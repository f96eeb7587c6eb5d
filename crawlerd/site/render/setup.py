"""Whether this machine can render, and if not, what to install."""

import shutil
from importlib.util import find_spec

from crawlerd.errors import ConfigError
from crawlerd.site.render.messages import Launched

_USUAL_NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_browser(configured: str) -> str | None:
    """Returns the path of the configured program or, if there is none, of the system's Chromium."""
    for name in [configured] if configured else _USUAL_NAMES:
        if path := shutil.which(name):
            return path
    return None


def what_is_missing(configured: str) -> list[str]:
    problems = []
    if not (find_spec("playwright") and find_spec("psutil")):
        problems.append("rendering needs an extra: in crawlerd's checkout, run pip install '.[render]'")
    if find_browser(configured) is None:
        absent = (
            f"webBrowser names {configured}, which is not a program"
            if configured
            else "rendering needs Chromium"
        )
        problems.append(
            f"{absent}: install one (on Debian, apt-get install chromium), and name it in webBrowser if need be"
        )
    return problems


def require(configured: str) -> None:
    if problems := what_is_missing(configured):
        raise ConfigError(problems)


def try_browser(configured: str) -> Launched:
    """Starts the browser and ends it again. Raises NoBrowser."""
    from crawlerd.site.render.browser import Browser

    browser = Browser(find_browser(configured) or "")
    try:
        return browser.wait_until_started()
    finally:
        browser.close()
