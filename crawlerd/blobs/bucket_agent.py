"""The program that talks to buckets for bucket.py. It imports nothing of crawlerd, so it stays small.

Sockets arrive on standard input. Each carries one pickled request, and gets one pickled reply: the bytes that were
read, None if there are none, or the cause of a failure as text.
"""

import os
import pickle
import re
import socket
import threading
from contextlib import suppress
from datetime import timedelta
from functools import cache

import obstore
from obstore.store import ObjectStore, from_url

_CAUSES = {
    "token request": "no credentials were found, or they were refused",
    "latest/api/token": "no credentials were found",
    "connection refused": "the connection was refused",
    "dns error": "its host name was not found",
    "certificate": "its certificate is not trusted",
    "timed out": "it timed out",
    "error sending request": "the connection failed",
}
_OPENING = threading.Lock()


@cache
def _open(location: str) -> ObjectStore:
    return from_url(
        location,
        # Plain HTTP is used only for an endpoint that the operator spelled with http://.
        client_options={"allow_http": True, "connect_timeout": "3s", "timeout": "5m"},
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=3)},
    )


def _perform(location: str, verb: str, name: str, content: bytes) -> bytes | None:
    with _OPENING:
        store = _open(location)
    if verb == "write":
        # The parts of a multipart upload that was cut off would stay in the bucket unseen.
        obstore.put(store, name, content, use_multipart=False)
        return None
    try:
        if verb == "read":
            return bytes(obstore.get(store, name).bytes())
        obstore.delete(store, name)
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error):
            raise
    return None


def _cause(error: Exception) -> str:
    """Never quotes the error: a service's refusal can repeat the key's id and the session token."""
    text = str(error)
    if code := re.search(r"<Code>([A-Za-z]{1,60})</Code>", text):
        return f"it answers {code[1]}"
    if status := re.search(r"status code: ([0-9]{3})", text):
        return f"it answers HTTP {status[1]}"
    for phrase, cause in _CAUSES.items():
        if phrase in text.lower():
            return cause
    return f"its client raised {type(error).__name__}; check the endpoint and the credentials"


def _answer(line: socket.socket) -> None:
    with line, line.makefile("rb") as stream, suppress(OSError):
        reply: bytes | str | None
        try:
            reply = _perform(*pickle.load(stream))
        except Exception as error:
            reply = _cause(error)
        line.sendall(pickle.dumps(reply))


def main() -> None:
    control = socket.socket(fileno=0)
    while True:
        byte, descriptors, _, _ = socket.recv_fds(control, 1, 1)
        if not byte:
            os._exit(0)  # without waiting for requests whose replies no one will read
        for each in descriptors:
            threading.Thread(target=_answer, args=(socket.socket(fileno=each),), daemon=True).start()


if __name__ == "__main__":
    main()
