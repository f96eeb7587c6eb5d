"""The path of a page's Markdown file in an output folder. No I/O.

The name depends on the URL alone, and no two URLs share one, even where file names ignore case. A part of the URL that
is safe everywhere stays as it is. Any other part becomes its letters and digits, `~` and a hash.
"""

import hashlib
import re
from urllib.parse import unquote

MAX_FOLDERS = 8
_PLAIN = re.compile(r"[a-z0-9_][a-z0-9_.+-]{0,99}(?<!\.)")
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?")


def file_path(url: str) -> list[str]:
    """Returns the folders, of which the site's is the first, and then the file's name."""
    scheme, _, rest = url.partition("://")
    authority, _, target = rest.partition("/")
    path, mark, query = target.partition("?")
    *folders, last = path.split("/", MAX_FOLDERS)
    site = authority.replace(":", "+") if scheme == "https" else f"{authority.replace(':', '+')}+{scheme}"
    return [*map(_folder, [site, *folders]), f"{_stem(last + mark + query)}.md"]


def _folder(part: str) -> str:
    return part if _is_plain(part) and not part.endswith(".md") else _hashed(part)


def _stem(part: str) -> str:
    if not part:
        return "index"
    return part if _is_plain(part) and part != "index" else _hashed(part)


def _is_plain(part: str) -> bool:
    return bool(_PLAIN.fullmatch(part)) and not _WINDOWS_DEVICE.fullmatch(part)


def _hashed(part: str) -> str:
    words = "-".join(re.findall(r"\w+", unquote(part).lower()))
    readable = words.encode()[:80].decode(errors="ignore") or "_"
    return f"{readable}~{hashlib.sha256(part.encode(errors='replace')).hexdigest()[:12]}"
