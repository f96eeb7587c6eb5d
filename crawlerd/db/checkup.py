"""What `crawlerd doctor` asks of the server. It changes nothing."""

from typing import Any

from crawlerd.db.database import Session
from crawlerd.db.sql import Statements

SQL = Statements(__file__)


def facts(session: Session) -> Any:
    return session.rows(SQL["facts"])[0]
