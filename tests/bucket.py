"""An S3 bucket on loopback, served by moto, which can be taken down and brought back with its objects."""

import logging
import os
import secrets
import threading
from contextlib import contextmanager
from unittest import mock

import urllib3
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server

from crawlerd.blobs.bucket import AGENT
from tests.support import reserved_port

SECRET = "test-secret-key"


class Bucket:
    """While it is open, this process and those that it starts have the variables that lead to it."""

    def __init__(self):
        self.name = f"bodies-{secrets.token_hex(4)}"
        self.location = f"s3://{self.name}/web"
        self.requests = []
        """The method and path of each request."""
        self.intercept = lambda method, path: None
        """It runs before each request, and may block, or return a status and a body to answer with."""
        self._moto = create_backend_app("s3")
        self._port = reserved_port()

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.start()
        url = f"http://127.0.0.1:{self._port}"
        assert urllib3.request("PUT", f"{url}/{self.name}").status == 200
        self.requests.clear()
        self.env = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "test-key-id",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        self._environment = mock.patch.dict(os.environ, others | self.env, clear=True)
        self._environment.start()
        AGENT.stop()
        return self

    def __exit__(self, *_):
        AGENT.stop()
        self._environment.stop()
        self.stop()

    def start(self):
        self._server = make_server("127.0.0.1", self._port, self._serve, threaded=True)
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()

    def stop(self):
        """Connections are refused until `start`. The server keeps none open between requests."""
        self._server.shutdown()
        self._thread.join()  # The thread closes the socket as it ends, and only then is the port free.

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def keys(self):
        return sorted(self._backend().get_bucket(self.name).keys)

    def overwrite(self, key, content):
        self._backend().put_object(self.name, key, content)

    def remove(self, key):
        self._backend().delete_object(self.name, key)

    def _backend(self):
        return s3_backends["123456789012"]["aws"]

    def _serve(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        if reply := self.intercept(*request):
            start_response(f"{reply[0]} Intercepted", [("Content-Length", str(len(reply[1])))])
            return [reply[1]]
        return self._moto(environ, start_response)
