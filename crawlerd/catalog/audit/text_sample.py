"""Chooses names to look for in Discovery's text search, and judges the replies. Only a sample can show that index."""

from collections.abc import Mapping
from typing import NamedTuple

from crawlerd.catalog.audit.expectation import Expected
from crawlerd.catalog.audit.findings import AuditResult, Finding
from crawlerd.catalog.audit.readback import FoundContent
from crawlerd.catalog.formats.content import resource_type
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.push.lint import MAX_SEARCHABLE_ID_BYTES
from crawlerd.text import printable

_CROWDED = 20
"""A reply with this many resources may have been cut, so the name is too common to prove an absence."""
_LONGEST_NAME = 200


class Sample(NamedTuple):
    resource_id: str
    name: str
    must_be_found: bool


def pushed(discovery_id: str, expected: Expected, newest: Json) -> Sample | None:
    """The resource with the longest name, which is the likeliest to be rare, among those that no edit has touched."""
    steady = [each for each in newest.get("resources", ()) if len(expected.visible.get(each["id"], ())) == 1]
    return _longest(
        discovery_id, [each for each in steady if each["id"] in expected.required], must_be_found=True
    )


def removed(discovery_id: str, expected: Expected, newest: Json, earlier: Json) -> Sample | None:
    """A removed resource that another FULL would clear, because the catalog still has its type."""
    types = {resource_type(each) for each in newest.get("resources", ())}
    gone = [each for each in earlier.get("resources", ()) if each["id"] not in expected.stored]
    return _longest(
        discovery_id, [each for each in gone if resource_type(each) in types], must_be_found=False
    )


def _longest(discovery_id: str, resources: list[Json], *, must_be_found: bool) -> Sample | None:
    samples = []
    for resource in resources:
        descriptor = resource.get("descriptor")
        name = descriptor.get("name") if isinstance(descriptor, dict) else None
        is_indexed = (
            resource_type(resource)
            and len((discovery_id + resource["id"]).encode()) <= MAX_SEARCHABLE_ID_BYTES
        )
        if (
            is_indexed
            and isinstance(name, str)
            and len(name) <= _LONGEST_NAME
            and any(map(str.isalnum, name))
        ):
            samples.append(Sample(resource["id"], name, must_be_found))
    return max(samples, key=lambda each: len(each.name), default=None)


def judge(discovery_id: str, sample: Sample, reply: Mapping[str, FoundContent]) -> Finding | None:
    is_found = discovery_id in reply and sample.resource_id in reply[discovery_id].resources
    name = printable(sample.resource_id, 100)
    if is_found and not sample.must_be_found:
        return Finding(AuditResult.STRAY, f"text search still finds {name}")
    if (
        sample.must_be_found
        and not is_found
        and sum(len(each.resources) for each in reply.values()) < _CROWDED
    ):
        return Finding(AuditResult.SHORT, f"text search does not find {name}")
    return None
