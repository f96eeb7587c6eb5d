"""Row ids that any process can compute without querying the database."""

import hashlib


def fingerprint(*parts: str | bytes) -> str:
    """Returns a 128-bit hash of the parts, formatted as a UUID."""
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(b"%d:%s" % (len(data), data))
    text = digest.hexdigest()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
