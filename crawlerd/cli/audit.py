"""`crawlerd audit`."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial

import click

from crawlerd.catalog import selection
from crawlerd.catalog.admin import acts, config_agreement
from crawlerd.catalog.admin.status import with_node
from crawlerd.catalog.audit import audits, findings
from crawlerd.catalog.audit.auditor import Auditor
from crawlerd.catalog.audit.findings import AuditDecision, AuditResult, Finding, Remedy, Subject
from crawlerd.catalog.audit.search import SearchClient, SearchFailed
from crawlerd.catalog.formats.limits import MAX_REPAIRS
from crawlerd.catalog.selection import Selection
from crawlerd.cli import common, selecting
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database
from crawlerd.errors import ConfigError
from crawlerd.metrics import Metrics

_PUSHED_MEANWHILE = Finding(AuditResult.UNCHECKED, "it was pushed during the audit")


@click.command(
    epilog=common.example(
        "crawlerd audit --config crawlerd.yaml --all",
        "crawlerd audit --config crawlerd.yaml --node mill.example --repair",
    )
)
@common.config_option
@selecting.options()
@click.option("--repair", is_flag=True, help="Queue the catalogs that differ, to be pushed again.")
@common.json_option
def audit(config: str | None, chosen: Selection | None, repair: bool, as_json: bool) -> None:
    """Compare what Discovery shows with what it acknowledged. Exits 1 if any catalog differs."""
    wanted = selecting.required(chosen)
    settings = common.load_settings(config, catalogs=True)
    if not settings.discovery_read_url:
        raise ConfigError(["discoveryReadUrl: required for an audit; it is the URL of Discovery's search"])
    decisions, failure = [], None
    with common.open_database(settings, "write" if repair else "read") as database:
        selection.require(database, wanted)
        _require_target(database, settings)
        try:
            for decision in _decisions(database, settings, wanted, may_repair=repair):
                decisions.append(decision)
                if not as_json and decision.finding.result is not AuditResult.EQUAL:
                    common.say(_describe(decision))
        except SearchFailed as error:
            failure = error
        _record_repairs(database, wanted, decisions)
    if as_json:
        common.print_json(_report(decisions, failure))
    else:
        _summarise(decisions, was_repairing=repair)
    if failure:
        raise failure
    if any(each.finding.result.is_damage for each in decisions):
        sys.exit(1)


def _record_repairs(database: Database, wanted: Selection, decisions: list[AuditDecision]) -> None:
    """Records `audit --repair` in the journal, if it queued any catalog."""
    queued = [each for each in decisions if each.remedy is Remedy.REPAIR]
    if queued:
        act = acts.Act("audit --repair", common.operator())
        database.transact(lambda db: acts.perform(db, act, wanted, lambda *_: len(queued)))


def _require_target(database: Database, settings: Settings) -> None:
    if config_agreement.in_force(database).target and not config_agreement.has_target(database, settings):
        raise ConfigError(["discoveryPushUrl: this database delivers to another Discovery than this one"])


def _decisions(
    database: Database, settings: Settings, wanted: Selection, *, may_repair: bool
) -> Iterator[AuditDecision]:
    auditor = Auditor(database, SearchClient(settings, Metrics()), settings)
    for batch in audits.chosen(database, wanted):
        certain = []
        for subject, finding in auditor.inspect(batch, text_samples=len(batch)):
            if finding.is_too_early:
                yield _unrecorded(subject, finding)
            else:
                certain.append(findings.decide(subject, finding, may_repair=may_repair))
        recorded = {each.subject.id for each in database.transact(partial(audits.record, decisions=certain))}
        for decision in certain:
            if decision.subject.id in recorded:
                yield decision
            else:
                yield _unrecorded(decision.subject, _PUSHED_MEANWHILE)


def _unrecorded(subject: Subject, finding: Finding) -> AuditDecision:
    return AuditDecision(subject, finding, Remedy.NONE)


def _describe(decision: AuditDecision) -> str:
    subject = decision.subject
    name = with_node(subject.catalog_id, subject.node_id)
    if subject.id != subject.catalog_id:
        name += f" as {subject.id}"
    endings = {
        Remedy.NONE: "",
        Remedy.REPAIR: ". Queued.",
        Remedy.GIVE_UP: f". {MAX_REPAIRS} repairs did not help; `crawlerd resync` pushes it once more.",
    }
    return f"{name}: {decision.finding}{endings[decision.remedy]}"


def _summarise(decisions: list[AuditDecision], *, was_repairing: bool) -> None:
    counts = Counter(each.finding.result for each in decisions)
    parts = ", ".join(f"{counts[result]} {result.label}" for result in AuditResult if counts[result])
    audited = f"Audited {common.counted(len(decisions), 'catalog')}"
    common.say(f"{audited}: {parts}." if parts else f"{audited}.")
    if any(each.remedy is Remedy.REPAIR for each in decisions):
        common.say("The daemon, or the next `crawlerd sync`, pushes those that are queued.")
    elif not was_repairing and any(result.is_damage for result in counts):
        common.say("Nothing was pushed. Add --repair to queue those that differ.")


def _report(decisions: list[AuditDecision], failure: SearchFailed | None) -> dict[str, object]:
    counts = Counter(each.finding.result for each in decisions)
    catalogs = [
        {
            "nodeId": subject.node_id,
            "catalogId": subject.catalog_id,
            "discoveryId": subject.id,
            "revision": subject.revision,
            "result": finding.result,
            "detail": finding.detail,
            "queued": remedy is Remedy.REPAIR,
        }
        for subject, finding, remedy in decisions
    ]
    results = {result.value: counts[result] for result in AuditResult}
    return {"results": results, "catalogs": catalogs, "error": str(failure) if failure else None}
