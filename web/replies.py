"""Reads requests and writes replies in the way that clients of ONIX's crawler and of hermes expect."""

import re

import orjson
from falcon import Request, Response
from gunicorn.http.errors import ParseException

from crawlerd.text import printable

TEXT = "text/plain; charset=utf-8"


class Refusal(Exception):
    """Ends a request with `{"error": message}`, or with the bare message if `plain`.

    A `detail` starts with the key or parameter at fault.
    """

    def __init__(
        self,
        status: int,
        message: str,
        *,
        detail: str = "",
        plain: bool = False,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.detail = detail
        self.plain = plain
        self.headers = headers or {}

    def to_json(self) -> dict[str, str]:
        if self.detail:
            return {"error": str(self), "detail": self.detail}
        return {"error": str(self)}


def bad_value(problem: str) -> Refusal:
    """Returns a 400 error. `problem` must start with the name of the bad key or parameter."""
    return Refusal(400, problem, detail=problem)


def send_json(resp: Response, value: object, status: int = 200) -> None:
    resp.status, resp.content_type = status, "application/json"
    resp.data = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


def send_text(resp: Response, text: str, status: int = 200) -> None:
    resp.status, resp.content_type, resp.data = status, TEXT, text.encode()


def read_body(req: Request, limit: int) -> bytes:
    """Reads the request's body, chunked or not. Raises ValueError if it is malformed or over `limit` bytes."""
    try:
        body = req.stream.read(limit + 1)
    except TimeoutError:
        raise Refusal(408, "the request's body came too slowly") from None
    except (OSError, ParseException):
        raise ValueError("the body broke off, or its chunks are malformed") from None
    if len(body) > limit:
        raise ValueError(f"the body is over the limit of {limit} bytes")
    if len(body) < (req.content_length or 0):
        raise ValueError("the body is shorter than its Content-Length")
    return body.removeprefix(b"\xef\xbb\xbf")


def read_object(body: bytes) -> dict[str, object]:
    """Decodes a JSON object as Go does: keys match in any letter case, and null is empty. Raises ValueError."""
    value = orjson.loads(body)
    if not isinstance(value, dict | None):
        raise ValueError("expected a JSON object")
    return {key.lower(): item for key, item in (value or {}).items()}


def param(req: Request, name: str) -> str:
    """Returns the first value of a query parameter, as Go does, or an empty string."""
    return next(iter(req.get_param_as_list(name) or ()), "")


def check_params(req: Request, *known: str) -> None:
    """A filter that is ignored would give more than the caller thinks it has asked for."""
    for name in req.params.keys() - set(known):
        raise bad_value(
            f"{printable(name, 50)}: unknown parameter; this route takes {', '.join(known) or 'none'}"
        )


def place_cursor(req: Request) -> int:
    if not re.fullmatch("[0-9]{0,18}", cursor := param(req, "cursor")):
        raise Refusal(400, "cursor must be the `next` of an earlier page", detail="cursor: expected digits")
    return int(cursor or 0)


def next_cursor(after: int, limit: int, total: int) -> dict[str, str]:
    """Returns the `next` of a reply that pages by `place_cursor`. The last page has none."""
    return {"next": str(after + limit)} if after + limit < total else {}


def page_size(req: Request, default: int = 100, most: int = 1000) -> int:
    raw = param(req, "limit") or str(default)
    if not (raw.isascii() and raw.isdigit() and len(raw) < 6 and 1 <= int(raw) <= most):
        raise Refusal(400, f"limit must be a number from 1 to {most}", detail=f"limit: expected 1 to {most}")
    return int(raw)
