"""Catalogs at the size cap that arrive together, on one fetcher. With --refused 1, every push fails."""

import base64
import gzip
import hashlib

import orjson

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, spread
from benchmarks.versions import compared_with
from crawlerd.config.settings import Settings
from crawlerd.sandbox.network import Sandbox
from crawlerd.sandbox.publisher import go_json
from crawlerd.sandbox.server import Reply


def publish(publisher, template):
    """Signs the shared text under this publisher's id, since encoding each catalog separately takes minutes."""
    name = f"{publisher.node_id}/c"
    text = template.replace(b"CATALOG_ID", name.encode())
    signature = {
        "keyId": publisher.key_id,
        "value": base64.b64encode(publisher.key.sign(text).signature).decode(),
    }
    text = text[:-1] + b',"signature":' + orjson.dumps(signature) + b"}"
    url = publisher.host.put(f"/{name}.json.gz", gzip.compress(text, 1))
    baseline = {"version": 1, "url": url, "digest": f"sha-256:{hashlib.sha256(text).hexdigest()}"}
    publisher.entries[name] = {"catalogId": name, "entryVersion": 1, "baseline": baseline}
    publisher.write_index()


def main():
    given = arguments(__doc__, repeat=1, catalogs=64, resources=37_000, refused=0, against="")
    content = catalogs.content("CATALOG_ID", given.resources)
    template = go_json({"catalogId": "CATALOG_ID", "version": 1, "catalog": content})
    wanted, received = {each["id"]: each for each in content["resources"]}, {}

    def receive(request):
        if given.refused:
            return Reply(400)
        [part] = orjson.loads(request.body)["message"]["catalogs"]
        received.setdefault(part["id"], []).append(
            sum(wanted[each["id"]] == each for each in part["resources"])
        )
        return Reply(200)

    status, delivered = (1, []) if given.refused else (0, [given.resources] * given.catalogs)
    with compared_with(given.against) as versions, bench() as (postgres, folder), Sandbox() as sandbox:
        sandbox.discovery.intercept, sandbox.discovery.keeps_log = receive, False
        for number in range(given.catalogs):
            publish(sandbox.publisher(f"seller{number}.example"), template)
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn)
        for order in versions.rounds(given.repeat):
            for version in order:
                postgres.reset()
                received.clear()
                version.run("sync", "sync", "--config", config, "--workers", 1, statuses=[status])
                check(list(map(sum, received.values())) == delivered, "resources differ")
        runs = versions.today.timings["sync"]
        print(
            f"{given.catalogs} catalogs at {len(template) / Settings.max_decompressed_bytes:.0%} of the cap"
        )
        print(f"  {spread([run.seconds for run in runs], ' s', 0)}")
        print(f"  the fetcher's peak: {spread([run.peak_mb for run in runs], ' MB', 0)}; target under 1000")


if __name__ == "__main__":
    main()
