"""Starting, reading, pausing and ending durable runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import orjson

from crawlerd.db import queue
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import OverLimit
from crawlerd.net.errors import NetError
from crawlerd.site.config import Config
from crawlerd.site.durable import VISIT, plans
from crawlerd.site.frontier import Item
from crawlerd.site.plan import Plan
from crawlerd.site.postgres import frontier, store
from crawlerd.site.result import MAX_ERRORS, FetchError, Result, result_of
from crawlerd.site.rules.document import Document
from crawlerd.site.tally import Tally
from crawlerd.text import format_time

SQL = Statements(__file__)
MAX_ACTIVE_RUNS = 200
DELIVERED = ("fetched", "not_modified")
OUTCOMES = (*DELIVERED, "filtered", "skipped", "failed")
_SITES_THAT_GO_FIRST = 10
_BYTES_PER_READ = 32 * 1024 * 1024


def read_tally(stored: dict[str, Any]) -> Tally:
    return Tally(**plans.known_fields(Tally, stored))


@dataclass(frozen=True)
class Run:
    id: str
    kind: str
    state: str
    stopped_by: str
    first_seed: str
    seeds: int
    tally: Tally
    open: int
    started_at: datetime
    finished_at: datetime | None

    def result(self, errors: Sequence[FetchError] = ()) -> Result:
        return result_of(
            self.id,
            self.seeds,
            self.tally,
            list(errors),
            self.stopped_by,
            (self.started_at, self.finished_at),
        )

    def to_json(self, errors: Sequence[FetchError] = ()) -> dict[str, Any]:
        """The reply of GET /v1/runs/{id}: that of POST /v1/crawl, and more."""
        ended = {"finished_at": format_time(self.finished_at, fraction=True)} if self.finished_at else {}
        return self.result(errors).to_json() | {
            "state": self.state,
            "first_seed": self.first_seed,
            "pending": 0 if self.finished_at else self.open,
            "reasons": self.tally.reasons,
            "notes": self.tally.notes,
            "started_at": format_time(self.started_at, fraction=True),
            **ended,
        }


def start(db: Queryable, plan: Plan) -> None:
    """Run it in a transaction."""
    items = plan.first_items()
    added = frontier.add(db, items)
    public, secrets = plans.to_json(plan)
    db.rows(SQL["take_turn"])
    about = {
        "id": plan.run_id,
        "kind": "fetch" if plan.single else "crawl",
        "plan": as_json(public),
        "credentials": secrets and as_json(secrets),
        "first_seed": items[0].url,
        "seeds": len(plan.options.seeds),
        "tally": as_json(Tally(enqueued=sum(row.kind == "page" for row in added))),
        "open": len(added),
        "duration": float(plan.budget.duration) if plan.budget.duration > 0 else None,
    }
    if not db.rows(SQL["start"], {**about, "most": MAX_ACTIVE_RUNS}):
        raise OverLimit(f"{MAX_ACTIVE_RUNS} runs are active; wait for one to end, or cancel one")
    sites = {row.site for row in added}
    delay = queue.AHEAD_OF_ALL if len(sites) <= _SITES_THAT_GO_FIRST else 0
    queue.enqueue(db, VISIT, (Job(site, site, delay) for site in sites))


def read(db: Queryable, run_id: str) -> Run | None:
    rows = db.rows(SQL["read"], {"id": to_column(run_id)})
    if rows and rows[0].state == "running" and rows[0].overdue:
        end_overdue(db)
        rows = db.rows(SQL["read"], {"id": run_id})
    return _run(rows[0]) if rows else None


def newest(db: Queryable, after: str, limit: int) -> list[Run]:
    return [_run(row) for row in db.rows(SQL["list"], {"after": to_column(after), "limit": limit})]


def plan_of(db: Queryable, run_id: str, node: Config) -> Plan | None:
    return next(
        (plans.from_json(row.plan, row.credentials, node) for row in db.rows(SQL["plan"], {"id": run_id})),
        None,
    )


def cancel(db: Queryable, run_id: str) -> None:
    db.rows(SQL["cancel"], {"id": to_column(run_id)})


def pause(db: Queryable, run_id: str) -> None:
    db.rows(SQL["pause"], {"id": run_id})


def resume(db: Queryable, run_id: str) -> None:
    """Run it in a transaction."""
    queue.enqueue(db, VISIT, (Job(row.site, row.site) for row in db.rows(SQL["resume"], {"id": run_id})))


def end_overdue(db: Queryable) -> None:
    db.rows(SQL["end_overdue"])


def finished_urls(
    db: Queryable, run_id: str, outcomes: Sequence[str], after: int, limit: int
) -> list[dict[str, Any]]:
    """In the order in which they finished, each with its `place`."""
    wanted = {"id": run_id, "outcomes": list(outcomes), "after": after, "limit": limit}
    return [_url(row) for row in db.rows(SQL["finished_urls"], wanted)]


def url_in_run(db: Queryable, run_id: str, url: str) -> dict[str, Any] | None:
    return next((_url(row) for row in db.rows(SQL["url"], {"id": run_id, "key": Item(url).key})), None)


def anchors(db: Queryable, run_id: str) -> list[str]:
    """Where seeds redirected to, if that joined the run's scope."""
    return [row.anchor for row in db.rows(SQL["anchors"], {"id": run_id})]


def errors(db: Queryable, run: Run) -> list[FetchError]:
    failed = finished_urls(db, run.id, ["failed"], 0, min(run.tally.failed, MAX_ERRORS))
    return [
        FetchError(
            u["requested_url"],
            u["status"],
            u["status_text"],
            u["attempts"] + 1,
            NetError(u["reason"]) if u["error"] else None,
        )
        for u in failed
    ]


def documents(
    db: Queryable, run_id: str, after: int, limit: int, *, bodies: bool, changes: Sequence[str] = ()
) -> Iterator[tuple[int, Document]]:
    """The run's documents after a place, each with its own. They are the store's current ones."""
    urls = finished_urls(db, run_id, DELIVERED, after, limit)
    while urls:
        count, size = 0, 0
        while count < len(urls) and size < _BYTES_PER_READ:
            size, count = size + urls[count]["size"], count + 1
        batch, urls = urls[:count], urls[count:]
        for url, document in zip(
            batch, store.read_all(db, [u["document_id"] for u in batch], bodies=bodies), strict=True
        ):
            if document and url["outcome"] == "not_modified":
                seen = {name: url[name] for name in ("requested_url", "depth", "source_hint")}
                document = replace(document, **seen, run_id=run_id, not_modified=True)
            if document:
                document.change = url["change"]
                if not changes or document.change in changes:
                    yield url["place"], document


def all_documents(db: Queryable, run_id: str, changes: Sequence[str] = ()) -> Iterator[Document]:
    """Yields each of the run's documents once, with its body, a few at a time."""
    place = 0
    while batch := list(documents(db, run_id, place, 200, bodies=True)):
        place = batch[-1][0]
        yield from (each for _, each in batch if not changes or each.change in changes)


def without_bodies(db: Queryable, run_id: str) -> int:
    return int(db.rows(SQL["without_bodies"], {"id": run_id})[0].count)


def totals(db: Queryable, run_id: str) -> Any:
    """`depth` over all runs, and `failed` over all or one."""
    return db.rows(SQL["totals"], {"id": to_column(run_id)})[0]


def depths(db: Queryable) -> dict[str, float]:
    return dict(db.rows(SQL["depths"]))


def prune(db: Queryable, seconds: float) -> bool:
    """Returns whether there is more to prune."""
    if not (ids := [row.id for row in db.rows(SQL["expired"], {"seconds": float(seconds)})]):
        return False
    if len(db.rows(SQL["prune_frontier"], {"ids": ids, "limit": 5 * PRUNE_BATCH})) < 5 * PRUNE_BATCH:
        db.rows(SQL["prune_runs"], {"ids": ids})
    return True


def _run(row: Any) -> Run:
    return Run(**plans.known_fields(Run, row._asdict() | {"tally": read_tally(row.tally)}))


def _url(row: Any) -> dict[str, Any]:
    known = row._asdict()
    return {"requested_url": known.pop("url"), **orjson.loads(known.pop("report") or "{}"), **known}
