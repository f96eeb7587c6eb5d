"""Which networks a catalog is shown in, and which id it may use in Discovery."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from crawlerd.catalog.formats.faults import Fault


class Visibility(NamedTuple):
    visible_to: tuple[str, ...] | None
    """None if the catalog does not belong in this Discovery."""
    remark: Fault | None = None


def visibility(
    named: Sequence[str],
    configured: Sequence[str],
    unlisted: Collection[str],
    memberships: Collection[str] | None,
    listed: Collection[str] = (),
) -> Visibility:
    """Says in which of the networks that an entry has `named` its catalog is shown. With none, it is public.

    `listed` and `unlisted` are the networks whose whole listing has or lacks the publisher. For any other
    network, the key record's `memberships` decide, unless there are none: real members have been seen so.
    """
    if not named:
        return Visibility(tuple(configured))
    if not set(named) & set(configured):
        found = ", ".join(named)
        return Visibility(
            None, Fault("out_of_scope", "this crawler serves none of its networks", found=found)
        )

    def is_denied(network: str) -> bool:
        if network in listed:
            return False
        if network in unlisted:
            return True
        if not memberships:
            return False
        return network not in memberships

    denied = list(filter(is_denied, named))
    kept = tuple(each for each in named if each not in denied)
    message = f"the registry shows that the publisher is not a member of {', '.join(denied)}"
    if not set(kept) & set(configured):
        return Visibility(None, Fault("not_a_member", message))
    if denied:
        return Visibility(kept, Fault("network_dropped", message))
    return Visibility(kept)


def is_rightful(node_id: str, identifier: str) -> bool:
    """An id of the form `X/…` is always open to node X."""
    prefix, slash, _ = identifier.partition("/")
    return bool(slash) and prefix == node_id


def is_open(node_id: str, identifier: str, holders: Mapping[str, str]) -> bool:
    """Whether the node may claim the id. `holders` names the node behind each id that another catalog holds."""
    holder = holders.get(identifier)
    if holder is None:
        return True
    return holder != node_id and is_rightful(node_id, identifier)


def blocked(reason: str) -> Fault:
    return Fault("blocked", f"the operator has taken it off sale: {reason}")


def node_mismatch(lister: str, node_id: str) -> Fault:
    """The fault for a lister of another node's index. It hides that node: the URL may be a private one."""
    message = "the index's nodeId is not the subscriber that lists it"
    return Fault("node_mismatch", message, expected=lister, detail=f"nodeId is {node_id}")


def replaced(inner_id: str, target: str) -> Fault:
    return Fault("id_replaced", "the catalog's own id is taken", expected=target, found=inner_id)


class IdConflict(Fault):
    def __init__(self, identifier: str) -> None:
        super().__init__("id_conflict", "the id belongs to another catalog", found=identifier)
        self.identifier = identifier


def may_give_way(node_id: str, catalog_id: str, inner_id: str) -> bool:
    """Whether a catalog whose inner id is taken may be pushed under its entry's id."""
    return "/" not in inner_id and is_rightful(node_id, catalog_id)


def discovery_id(node_id: str, catalog_id: str, inner_id: str, holders: Mapping[str, str]) -> str:
    """The id to push under, for an entry whose own id is open to it."""
    if is_open(node_id, inner_id, holders):
        return inner_id
    if may_give_way(node_id, catalog_id, inner_id):
        return catalog_id
    raise IdConflict(inner_id)
