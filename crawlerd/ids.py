"""Row ids that any process can work out without asking the database."""

import hashlib


def fingerprint(*parts: str | bytes) -> str:
    """A hash of the parts, in the shape of a UUID."""
    digest = hashlib.blake2b(digest_size=16)
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(b"%d:%s" % (len(data), data))
    text = digest.hexdigest()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"
