"""Deliveries as rows. `delivery.py` computes their changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.push.delivery import Delivery, Inherited, Method, Pending, Push, PushContent, State
from crawlerd.catalog.push.messages import Presentation
from crawlerd.db import queue
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, as_json, to_column

SQL = Statements(__file__)

_USUAL_PUSHES_PER_SECOND = 200


def read(stored: Mapping[str, Any]) -> Delivery:
    """Reads a row of the table, given as JSON."""
    pending = None
    if stored["pending_method"]:
        content = _content(stored["pending_revision"], stored["pending"])
        method = Method(stored["pending_method"])
        pending = Pending(method, content, stored["pending_plan"], stored["parts"], stored["parts_acked"])
    return Delivery(
        catalog=stored["catalog"],
        state=State(stored["state"]),
        acked=_content(stored["acked_revision"], stored["acked"]),
        pending=pending,
        types=None if stored["types"] is None else frozenset(stored["types"]),
        inherited=_read_inherited(stored["inherited"]) if stored["inherited"] else None,
    )


def read_presentation(text: str) -> Presentation:
    fields = orjson.loads(text)
    fields["visible_to"] = tuple(fields["visible_to"])
    fields["schema_types"] = tuple(fields["schema_types"])
    return Presentation(**fields)


def presentation_text(presentation: Presentation) -> str:
    return as_json(presentation._asdict())


def inherited_text(inherited: Inherited) -> str:
    return jsonio.dump(inherited._asdict()).decode()


def _read_inherited(text: str) -> Inherited:
    fields = jsonio.parse(text.encode())
    fields["versions"] = tuple(fields["versions"]) if fields["versions"] else None
    return Inherited(**fields)


def _content(revision: int | None, presentation: str | None) -> PushContent | None:
    return PushContent(revision, read_presentation(presentation)) if presentation else None


def begin(db: Queryable, pushes: Sequence[Push], confirm_after: float) -> bool:
    """Stores the pushes as begun. Returns False if a delivery has left the state that its sync read."""
    if not pushes:
        return True
    return len(_write(db, "begin", pushes, confirm_after)) == len(pushes)


def finish(db: Queryable, pushes: Sequence[Push], confirm_after: float) -> None:
    if pushes:
        written = _write(db, "finish", pushes, confirm_after)
        taken_over = [each for each in pushes if to_column(each.id) not in written]
        confirm_later(db, taken_over, confirm_after)


def space_fulls(db: Queryable, pushes: Sequence[Push], pushes_per_second: float) -> None:
    """After a FULL that left buyers with less for a time, has the next one wait nine times as long."""
    fulls = [
        {"id": to_column(each.id), "target": each.target, "has_parts": each.parts > 1}
        for each in pushes
        if each.is_acknowledged
        and each.method is Method.FULL
        and each.is_on_sale
        and (each.parts > 1 or each.affects_others)
    ]
    if fulls:
        rate = float(pushes_per_second or _USUAL_PUSHES_PER_SECOND)
        db.rows(SQL["space_fulls"], {"pushes": as_json(fulls), "rate": rate})


def confirm_later(db: Queryable, pushes: Sequence[Push], confirm_after: float) -> None:
    """Has these deliveries fall into doubt later, because their pusher has lost its lease or its id."""
    if pushes:
        _write(db, "confirm_later", pushes, confirm_after)


def put_in_doubt(db: Queryable, stored_ids: Sequence[str], priority: Priority = Priority.BULK) -> int:
    """Puts these ids' deliveries in doubt, on every target. Returns how many catalogs that queued."""
    if not stored_ids:
        return 0
    catalogs = db.records(Job, SQL["holders"], {"ids": list(stored_ids)})
    queue.enqueue(db, SYNC, catalogs, priority)
    db.rows(SQL["put_in_doubt"], {"ids": list(stored_ids)})
    return len(catalogs)


def doubt_unconfirmed(db: Queryable, limit: int) -> None:
    """Puts in doubt each delivery whose request of unknown outcome has by now landed, or never will."""
    put_in_doubt(db, [row.id for row in db.rows(SQL["unconfirmed"], {"limit": limit})])


def _write(db: Queryable, statement: str, pushes: Sequence[Push], confirm_after: float) -> set[str]:
    parameters = {"pushes": as_json([_row(each) for each in pushes]), "confirm_after": float(confirm_after)}
    return {row.id for row in db.rows(SQL[statement], parameters)}


def _row(push: Push) -> dict[str, object]:
    delivery = push.delivery
    row: dict[str, object] = {
        "id": to_column(push.id),
        "target": push.target,
        "before": push.stored_state,
        "acknowledges": push.is_acknowledged,
        "was_sent": push.touched or push.may_land_late,
        "needs_confirming": push.may_land_late,
        "catalog": delivery.catalog,
        "state": delivery.state,
        "types": None if delivery.types is None else sorted(delivery.types),
    }
    if delivery.inherited:
        row["inherited"] = inherited_text(delivery.inherited)
    if delivery.acked:
        row["acked"] = presentation_text(delivery.acked.presentation)
        row["acked_revision"] = delivery.acked.revision
    if pending := delivery.pending:
        row["pending_method"] = pending.method
        row["pending_plan"] = pending.plan
        row["parts"] = pending.parts
        row["parts_acked"] = pending.parts_acked
        if pending.content:
            row["pending"] = presentation_text(pending.content.presentation)
            row["pending_revision"] = pending.content.revision
    return row
