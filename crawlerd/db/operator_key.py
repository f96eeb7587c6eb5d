"""The operator's key, and the tokens that it signs: the console's sessions and sign-in links."""

import hmac
import re
import secrets
import time
from typing import Literal

from crawlerd.config.settings import Settings
from crawlerd.db.sql import Queryable, Statements

SQL = Statements(__file__)

Purpose = Literal["session", "link"]
SECONDS: dict[Purpose, int] = {"session": 12 * 3600, "link": 300}
_TOKEN = re.compile(r"(?P<expires>[0-9]{1,12})\.(?P<id>[0-9a-f]{32})\.[0-9a-f]{64}")


def of(db: Queryable, settings: Settings) -> str:
    """Returns apiKey, or else the key that crawlerd made."""
    return settings.api_key or str(db.rows(SQL["key"])[0].key)


def new_token(key: str, purpose: Purpose) -> str:
    """A token is signed, not stored, so an operator can sign in while the database is read-only."""
    return _signed(key, purpose, f"{int(time.time()) + SECONDS[purpose]}.{secrets.token_hex(16)}")


def is_valid(db: Queryable, key: str, purpose: Purpose, token: str) -> bool:
    parts = _TOKEN.fullmatch(token)
    if not parts or time.time() >= int(parts["expires"]):
        return False
    is_signed = hmac.compare_digest(token, _signed(key, purpose, token.rpartition(".")[0]))
    return is_signed and not db.rows(SQL["has_ended"], {"id": parts["id"]})


def end_session(db: Queryable, key: str, token: str) -> None:
    if is_valid(db, key, "session", token):
        expires, session_id, _ = token.split(".")
        db.rows(SQL["end"], {"id": session_id, "expires": float(expires)})


def _signed(key: str, purpose: Purpose, text: str) -> str:
    return f"{text}.{hmac.new(key.encode(), f'{purpose} {text}'.encode(), 'sha256').hexdigest()}"
