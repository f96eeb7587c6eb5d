"""What `crawlerd demo --serve` works on: catalogs that keep changing, a few faults, and a small web site."""

import random

from crawlerd.sandbox.network import Sandbox
from crawlerd.sandbox.publisher import Json, Publisher, catalog, resource
from crawlerd.sandbox.server import Reply

_CATALOG_NAMES = {
    "mill.example": ("flour", "oats", "bran"),
    "dairy.example": ("milk", "cheese", "butter"),
    "orchard.example": ("apples", "pears", "cider"),
    "bakery.example": ("bread", "pastry"),
    "spices.example": ("pepper", "saffron", "chai"),
    "apiary.example": ("honey", "wax"),
}
_TAMPERED, _PAUSED, _RETIRED = "spices.example/saffron", "orchard.example/cider", "apiary.example/wax"
_PAGES = 60


class DemoNetwork:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._chance = random.Random(1)
        self._steps = 0
        self._sellers: dict[str, Publisher] = {}
        for node_id, names in _CATALOG_NAMES.items():
            self._sellers |= dict.fromkeys(
                (f"{node_id}/{name}" for name in names), sandbox.publisher(node_id)
            )
        for catalog_id in self._sellers:
            self._publish(catalog_id)
        self._sellers.pop(_PAUSED).amend(_PAUSED, isActive=False)
        self._tamper(self._sellers.pop(_TAMPERED).entries[_TAMPERED])
        self.site_url = self._build_site()

    def step(self) -> None:
        """Edits one catalog, and one time in ten makes Discovery refuse a push.

        The fifth step also retires a catalog, and adds a publisher that uses another's catalog id.
        """
        self._steps += 1
        self._publish(self._chance.choice(list(self._sellers)))
        if self._steps == 5:
            self._sellers.pop(_RETIRED).retire(_RETIRED)
            self._sandbox.publisher("copycat.example").publish(
                catalog("mill.example/flour", [resource("chalk")])
            )
        if self._chance.random() < 0.1:
            self._sandbox.discovery.script.append(Reply(503))
        self._sandbox.discovery.forget_pushes()

    def _publish(self, catalog_id: str) -> None:
        resources = [resource(f"sku-{n}", price=self._chance.randrange(100, 900) / 100) for n in range(5)]
        publisher = self._sellers[catalog_id]
        publisher.entries.get(catalog_id, {}).pop("changes", None)
        publisher.publish(catalog(catalog_id, resources), compact=True)

    def _tamper(self, entry: Json) -> None:
        host = self._sandbox.host
        path = entry["baseline"]["url"].removeprefix(host.url)
        host.put(path, host.files[path].body.replace(b"Item", b"Fake"))

    def _build_site(self) -> str:
        host = self._sandbox.host
        host.put("/robots.txt", "User-agent: *\nDisallow: /site/private\n", "text/plain")
        for number in range(_PAGES):
            targets = [
                *(f"{n}.html" for n in range(4 * number + 1, min(_PAGES, 4 * number + 5))),
                "private",
                "gone",
            ]
            links = "".join(f'<a href="{target}">{target}</a>' for target in targets)
            host.put(f"/site/{number}.html", f"<title>Page {number}</title>{links}", "text/html")
        return f"{host.url}/site/0.html"
