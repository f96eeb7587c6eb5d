"""Recognises the links that sign out and the pages that sign in. No I/O."""

import re

_SIGN_OUT = r"(?:log|sign)[-_ +]?(?:out|off)|abmelden|d[eé]connexion|cerrar[-_ ]sesi[oó]n|end[-_]?session"
# A whole part of the URL must say it, so that an article such as /help/how-to-log-out is still crawled.
_SIGN_OUT_URL = re.compile(
    rf"[/?&=](?:(?:do|user|account|auth|session|saml)[-_]?)?(?:{_SIGN_OUT})(?:\.\w+)?(?:$|[/?&=;])",
    re.IGNORECASE,
)
_SIGN_OUT_WORD = re.compile(_SIGN_OUT, re.IGNORECASE)
_SIGN_IN_URL = re.compile(
    r"[/.](?:(?:log|sign)[-_]?(?:in|on)|servicelogin|oauth2?|authorize|saml2?|sso)(?:$|[/?.;])", re.IGNORECASE
)


def signs_out(url: str) -> bool:
    return bool(_SIGN_OUT_URL.search(url, url.find("/", len("https://"))))


def is_sign_out_label(text: str) -> bool:
    return bool(_SIGN_OUT_WORD.fullmatch(text))


def names_sign_out(pattern: str) -> bool:
    return bool(_SIGN_OUT_WORD.search(pattern))


def signs_in(url: str) -> bool:
    return bool(_SIGN_IN_URL.search(url))
