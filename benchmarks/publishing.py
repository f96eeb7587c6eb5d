"""`crawlerd publish` and `check`, at a size and at ten times it."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import arguments, check, timed
from crawlerd.catalog.clients.signing import read_private_key
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.publisher.published import PublishedFolder
from crawlerd.catalog.publisher.signing import FileSigner
from crawlerd.config.settings import Settings
from crawlerd.sandbox.publisher import catalog, resource

NODE, BASE_URL = "mill.example", "https://files.mill.example/"


def seconds(*command):
    return timed(sys.executable, "-m", "crawlerd", *command).seconds


def publish(folder, source, *flags):
    signing = ("--node", NODE, "--key-file", folder / "key", "--key-id", "1", "--base-url", BASE_URL)
    return seconds("publish", source, *signing, "-o", folder / "public", *flags)


def table(folder, rows):
    source, times = folder / "menu.csv", []
    for price in (1, 2):
        lines = (f"{number},Item {number},{1 if number else price},EUR\n" for number in range(rows))
        source.write_text("id,name,price,currency\n" + "".join(lines))
        times.append(publish(folder, source, "--catalog", f"{NODE}/menu"))
    check(len(list(folder.glob("public/catalogs/*.changes.*"))) == 1, "the edit is not one change file")
    return {"publish a table": times[0], "edit one price": times[1]}


def catalogs(folder, count):
    key = read_private_key((folder / "key").read_text())
    signer, names = FileSigner(key, "1", BASE_URL), [f"{NODE}/{number}" for number in range(count)]
    (folder / "public").mkdir()
    published = PublishedFolder(folder / "public", Settings())
    published.remembered.node = NODE
    entries = ({"catalogId": name, "entryVersion": 1} for name in names)
    published.write(
        {
            each["catalogId"]: signer.with_baseline(each, catalog(each["catalogId"], [resource("r")]))
            for each in entries
        },
        signer,
    )
    (folder / "one.json").write_text(json.dumps(catalog(names[0], [resource("r", price=2)])))
    public_key = PublicKey(bytes(key.verify_key)).text
    return {
        "edit one catalog": publish(folder, folder / "one.json"),
        "check the folder": seconds("check", folder / "public", f"--public-key={public_key}"),
    }


def measure(work, size):
    with tempfile.TemporaryDirectory() as name:
        seconds("keygen", "-o", Path(name, "key"))
        return work(Path(name), size)


if __name__ == "__main__":
    given = arguments(__doc__, rows=30_000, catalogs=5_000)
    for work, size in ((table, given.rows), (catalogs, given.catalogs)):
        small, large = measure(work, size // 10), measure(work, size)
        for name, taken in large.items():
            print(f"{name}: {taken:.2f} s at {size}, {taken / small[name]:.1f} x the time at a tenth of that")
