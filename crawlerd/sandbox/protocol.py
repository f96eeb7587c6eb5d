"""What Discovr's push and search routes share: the signature check and the form of a refusal."""

import base64
import hashlib
import re
import time

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from crawlerd.sandbox.server import Reply, Request


def nack(status: int, code: str, message: str = "refused") -> Reply:
    return Reply.json({"message": {"status": "NACK", "error": {"code": code, "message": message}}}, status)


def is_signed(request: Request, key: bytes) -> bool:
    given = dict(re.findall(r'(\w+)="([^"]*)"', request.headers.get("authorization", "")))
    digest = base64.b64encode(hashlib.blake2b(request.body).digest()).decode()
    try:
        text = f"(created): {given['created']}\n(expires): {given['expires']}\ndigest: BLAKE-512={digest}"
        VerifyKey(key).verify(text.encode(), base64.b64decode(given["signature"]))
    except (KeyError, ValueError, BadSignatureError):
        return False
    return (
        given.get("keyId", "").count("|") == 2
        and int(given["created"]) - 30 <= time.time() <= int(given["expires"]) + 30
    )
