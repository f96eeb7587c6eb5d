import re
import subprocess
import sys
from importlib import import_module
from typing import get_args, get_type_hints

import pytest
import urllib3
from falcon.inspect import inspect_routes
from jsonschema import ValidationError
from openapi_spec_validator import validate as validate_description

from crawlerd.config.settings import Settings
from crawlerd.metrics import Metrics
from crawlerd.web.app import create_app
from crawlerd.web.context import Context
from tests.support import goods, page, wait_for
from tests.web.conftest import DESCRIPTION, validate


def test_the_description_is_valid_and_follows_the_prefix(world):
    served = world.daemon(crawlPath="/beckn/crawl").get("/openapi.json").json()
    validate_description(served)
    assert "/beckn/crawl/trigger" in served["paths"]


def without_converters(path):
    return re.sub(r"\{(\w+):[^}]*\}", r"{\1}", path)


def test_every_route_is_described(database, tmp_path):
    routes = inspect_routes(create_app(Context(Settings(), database, Metrics(), tmp_path)))
    served = {
        (without_converters(route.path), each.method.lower())
        for route in routes
        for each in route.methods
        if not each.internal
    }
    aliases = {("/crawl/trigger", method) for method in ("get", "put", "patch", "delete")}
    aliases |= {("/healthz", "head"), ("/readyz", "head"), ("/console/", "get"), ("/console/sign-in", "get")}
    described = {
        (path, key) for path, item in DESCRIPTION["paths"].items() for key in item if key != "parameters"
    }
    assert served - aliases == described


@pytest.mark.parametrize("body", [b"{}", b'{"version": 1}', b'{"version": "1", "more": 1}'])
def test_a_reply_that_differs_is_noticed(body):
    with pytest.raises(ValidationError):
        validate("GET", "/version", urllib3.HTTPResponse(body, {"Content-Type": "application/json"}, 200))


@pytest.mark.slow
def test_a_generated_client_starts_a_run_and_blocks_a_seller(world, mill, tmp_path, monkeypatch):
    mill.publish(goods("mill.example/flour"))
    world.sync()
    daemon = world.daemon(apiKey="secret", webPrivateHosts=["127.0.0.1"])
    (description := tmp_path / "openapi.json").write_bytes(
        daemon.get("/openapi.json", headers=daemon.bearer).data
    )
    binary = dict.fromkeys(["application/zip", "*/*"], "application/octet-stream")
    (options := tmp_path / "options.yaml").write_text(f"post_hooks: []\ncontent_type_overrides: {binary}")
    generate = [
        sys.executable,
        "-m",
        "openapi_python_client",
        "generate",
        "--fail-on-warning",
        "--meta",
        "none",
    ]
    done = subprocess.run(
        [*generate, "--path", description, "--config", options, "--output-path", tmp_path / "generated"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    monkeypatch.syspath_prepend(tmp_path)

    def call(operation, body=None, **parameters):
        [file] = (tmp_path / "generated" / "api").glob(f"*/{operation}.py")
        function = import_module(f"generated.api.{file.parent.name}.{operation}").sync
        if body:
            body_type, *_ = get_args(hint := get_type_hints(function)["body"]) or [hint]
            parameters["body"] = body_type.from_dict(body)
        return function(client=client, **parameters)

    with import_module("generated").AuthenticatedClient(daemon.url, "secret") as client:
        run_id = call("post_runs", {"seeds": [page(world.host, "/")]}).run_id
        wait_for(lambda: call("get_runs_by_id", id=run_id).fetched == 1)
        block = import_module("generated.models").PostCatalogsByActAct.BLOCK
        assert call("post_catalogs_by_act", {"nodes": ["mill.example"]}, act=block).catalogs == 1
        wait_for(lambda: [each.state for each in call("get_catalogs").catalogs] == ["hidden"])
    assert not world.discovery.storage.search()
