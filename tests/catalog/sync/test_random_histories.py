"""Random publishing and misfortune against real Postgres. The model knows only what the publishers did."""

import json
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply

ELSEWHERE = "elsewhere.example/net"
nodes = st.sampled_from(["a.example", "b.example"])
names = st.sampled_from(["x", "y"])


@dataclass
class Wanted:
    """What a publisher wants buyers to see."""

    content: dict
    active: bool = True
    networks: tuple = (NETWORK,)
    retired: bool = False


@dataclass
class Seller:
    publisher: object
    catalogs: dict = field(default_factory=dict)
    old_indexes: list = field(default_factory=list)
    keys: int = 1
    revoked: bool = False


class Network(RuleBasedStateMachine):
    def __init__(self, new_world):
        super().__init__()
        self.opened = new_world()
        self.world = self.opened.__enter__()
        self.world.keys |= {"maxPushBytes": 1500, "registryRetryWaitMin": "1ms"}
        self.sellers = {node: Seller(self.world.publisher(node)) for node in ("a.example", "b.example")}
        self.signed, self.serial, self.late = set(), 0, []
        for node in self.sellers:
            self.publish(node, "x", {1: "A"}, False, False)

    def live(self, node, name):
        seller = self.sellers[node]
        wanted = seller.catalogs.get(f"{node}/{name}")
        return None if seller.revoked or wanted is None or wanted.retired else wanted

    def wrote(self, node):
        self.sellers[node].old_indexes.append(self.sellers[node].publisher.index())

    @rule(
        node=nodes,
        name=names,
        kinds=st.dictionaries(st.integers(0, 6), st.sampled_from("AB"), max_size=6),
        compact=st.booleans(),
        latest=st.booleans(),
    )
    def publish(self, node, name, kinds, compact, latest):
        seller, catalog_id = self.sellers[node], f"{node}/{name}"
        if seller.revoked or (catalog_id in seller.catalogs and seller.catalogs[catalog_id].retired):
            return
        self.serial += 1
        resources = [resource(f"r{n}", kind=kind, price=self.serial * (n % 2)) for n, kind in kinds.items()]
        self.signed |= {(catalog_id, json.dumps(each)) for each in resources}
        seller.publisher.with_latest = latest
        seller.publisher.entries.get(catalog_id, {}).pop("latest", None)
        seller.publisher.publish(content := catalog(catalog_id, resources), compact=compact)
        seller.catalogs.setdefault(catalog_id, Wanted(content)).content = content
        self.wrote(node)

    @rule(node=nodes, name=names, active=st.booleans())
    def pause_or_resume(self, node, name, active):
        if wanted := self.live(node, name):
            wanted.active = active
            self.sellers[node].publisher.amend(f"{node}/{name}", isActive=active)
            self.wrote(node)

    @rule(
        node=nodes, name=names, networks=st.sampled_from([[], [NETWORK], [ELSEWHERE], [ELSEWHERE, NETWORK]])
    )
    def edit_scope(self, node, name, networks):
        if wanted := self.live(node, name):
            wanted.networks = networks or [NETWORK]
            self.sellers[node].publisher.amend(f"{node}/{name}", networkIds=networks)
            self.wrote(node)

    @rule(node=nodes, name=names)
    def retire(self, node, name):
        if wanted := self.live(node, name):
            wanted.retired = True
            self.sellers[node].publisher.retire(f"{node}/{name}")
            self.wrote(node)

    @rule(node=nodes, old_key=st.sampled_from(["live", "expired", "revoked"]))
    def rotate(self, node, old_key):
        seller = self.sellers[node]
        if not seller.revoked:
            self.world.dedi.keys[node, seller.publisher.key_id]["state"] = old_key
        seller.keys += 1
        seller.publisher.use_key(f"key-{seller.keys}")
        for catalog_id, wanted in seller.catalogs.items():
            if (seller.revoked or old_key != "live") and not wanted.retired:
                seller.publisher.entries[catalog_id].pop("latest", None)
                seller.publisher.publish(wanted.content, compact=True)
        seller.revoked = False
        seller.publisher.write_index()
        self.wrote(node)

    @rule(node=nodes)
    def revoke(self, node):
        self.sellers[node].revoked = True
        for (owner, _), record in self.world.dedi.keys.items():
            if owner == node:
                record["state"] = "revoked"

    @rule(node=nodes, which=st.integers(0, 100))
    def replay_an_old_index(self, node, which):
        seller = self.sellers[node]
        seller.publisher.write_index(seller.old_indexes[which % len(seller.old_indexes)])
        self.world.sync()

    @rule(down=st.sampled_from(["host", "dedi", "discovery"]), answers=st.integers(0, 3))
    def sync_into_an_outage(self, down, answers):
        server, left = getattr(self.world, down), iter(range(answers))
        server.intercept = lambda request: Reply(503) if next(left, None) is None else None
        self.world.sync()
        server.intercept = None

    @rule(after=st.integers(0, 2), lands_late=st.booleans())
    def sync_and_lose_a_reply(self, after, lands_late):
        discovery = self.world.discovery
        lose = (
            (lambda request: self.late.append(request.body) or ())
            if lands_late
            else discovery.accept_and_drop
        )
        discovery.script.extend([*[None] * after, lose])
        self.world.sync()
        discovery.script.clear()

    @rule(much_later=st.booleans())
    def sync(self, much_later):
        if much_later:
            self.let_time_pass()
        self.world.sync()

    def let_time_pass(self):
        while self.late:
            self.world.discovery.accepted.append(self.late.pop())
        self.world.pass_time()

    def teardown(self):
        try:
            for seller in self.sellers.values():
                seller.publisher.write_index()
            self.world.sync()
            self.let_time_pass()
            self.world.sync()
            self.check()
        finally:
            self.opened.__exit__(None, None, None)

    def check(self):
        world, on_sale = self.world, set()
        for seller in self.sellers.values():
            for catalog_id, wanted in () if seller.revoked else seller.catalogs.items():
                if wanted.retired or NETWORK not in wanted.networks:
                    world.assert_gone(catalog_id)
                    continue
                world.assert_holds(wanted.content | {"isActive": wanted.active}, networks=wanted.networks)
                if wanted.active and wanted.content["resources"]:
                    on_sale.add(catalog_id)
        assert world.on_sale(NETWORK) == on_sale
        pushed = [push["message"]["catalogs"][0] for push in world.discovery.pushes()]
        assert {
            (each["id"], json.dumps(item)) for each in pushed for item in each["resources"]
        } <= self.signed


def test_discovery_ends_equal_to_the_model(new_world):
    run_state_machine_as_test(
        lambda: Network(new_world), settings=settings(max_examples=20, stateful_step_count=25)
    )
