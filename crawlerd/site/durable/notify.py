"""Posts a signed summary of a run that has ended to the run's `notify` URL."""

import hmac
import logging
import time

import orjson

from crawlerd.backoff import backoff
from crawlerd.config.settings import Settings
from crawlerd.db import operator_key, queue
from crawlerd.db.database import Database
from crawlerd.db.queue import DONE, Lease, Verdict
from crawlerd.net.errors import Forbidden, NetError
from crawlerd.net.target import RequestTarget
from crawlerd.site.config import config_from
from crawlerd.site.durable import runs

log = logging.getLogger(__name__)

ATTEMPTS = 15
_LONGEST_WAIT = 3600.0
_SECONDS = 10


def run_job(settings: Settings, database: Database, lease: Lease) -> None:
    is_over = post(settings, database, lease.key) or lease.attempts + 1 >= ATTEMPTS
    queue.settle(
        database,
        [(lease, DONE if is_over else Verdict("retry", backoff(lease.attempts + 1, 1, _LONGEST_WAIT)))],
    )


def post(settings: Settings, database: Database, run_id: str) -> bool:
    """Returns False if another attempt might succeed. The URL may hold a secret, so it is never logged."""
    run, plan = runs.read(database, run_id), runs.plan_of(database, run_id, config_from(settings))
    if run is None or plan is None:
        return True
    body, now = orjson.dumps(run.to_json()), str(int(time.time()))
    # The receiver gets a key that is derived from the operator's, and so cannot call the API with it.
    secret = hmac.new(operator_key.of(database, settings).encode(), b"notify", "sha256").hexdigest()
    signature = hmac.new(secret.encode(), f"{now}.".encode() + body, "sha256").hexdigest()
    headers = {"Content-Type": "application/json", "Crawlerd-Timestamp": now, "Crawlerd-Signature": signature}
    client = plan.config.http_client()
    try:
        target = RequestTarget.parse(plan.options.notify)
        with client.open("POST", target, time.monotonic() + _SECONDS, headers, body) as response:
            problem = None if 200 <= response.status < 300 else f"it answered HTTP {response.status}"
    except NetError as error:
        log.error("the notice of run %s was not delivered: %s", run_id, error)
        return isinstance(error, Forbidden)
    finally:
        client.close()
    if problem:
        log.error("the notice of run %s was not delivered: %s", run_id, problem)
    return problem is None
