"""Reads the small text files that users save: settings, keys, cookies and lists of URLs."""

from pathlib import Path

import webencodings

from crawlerd.errors import ConfigError


def read_saved(path: str | Path, limit: int) -> str:
    """Returns the text of a file that the user named. Raises a ConfigError that says why it cannot."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(limit + 1)
        if len(raw) > limit:
            raise ConfigError([f"{path} is larger than the limit of {limit} bytes"])
        text, _ = webencodings.decode(raw, "utf-8", errors="strict")  # a BOM overrides the encoding
        return str(text)
    except OSError as error:
        raise ConfigError([f"cannot read {path}: {error.strerror}"]) from None
    except UnicodeDecodeError as error:
        raise ConfigError([f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8"]) from None
