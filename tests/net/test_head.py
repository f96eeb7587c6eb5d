import io
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.net.errors import Broken
from crawlerd.net.head import MAX_HEAD_BYTES, MAX_HEAD_LINES, read_head


def read(text, method="GET"):
    return read_head(io.BytesIO(text.encode("latin-1")).readline, method)


@pytest.mark.parametrize(
    ("text", "chunked", "length", "keeps_alive"),
    [
        ("HTTP/1.1 200 OK\nContent-Length: 5", False, 5, True),
        ("\nHTTP/1.1 200\nContent-Length : 5\ncontent-length: 05", False, 5, True),
        ("HTTP/1.1 200 OK\nContent-Length: 5\nConnection: TE, Close", False, 5, False),
        ("HTTP/1.0 200 OK\nContent-Length: 5", False, 5, False),
        ("HTTP/1.0 200 OK\nContent-Length: 5\nConnection: Keep-Alive", False, 5, True),
        ("HTTP/1.1 200 OK", False, None, False),
        ("HTTP/1.1 200 OK\nContent-Length: -1", False, None, False),
        ("HTTP/1.1 200 OK\nContent-Length: " + "9" * 5000, False, None, False),
        ("HTTP/1.1 200 OK\nContent-Length: 5\nTransfer-Encoding: chunked", True, None, True),
        ("HTTP/1.1 200 OK\nContent-Length: 5\nTransfer-Encoding: identity", False, 5, True),
        ("HTTP/1.1 304 -\nContent-Length: 5\nTransfer-Encoding: chunked", False, 0, True),
        ("HTTP/1.1 204 -", False, 0, True),
        ("HTTP/1.1 101 -", False, 0, False),
    ],
    ids=lambda value: str(value)[:70],
)
def test_how_a_body_is_framed(text, chunked, length, keeps_alive):
    assert read(text + "\n\n")[2:] == (chunked, length, keeps_alive)


def test_the_reply_to_a_head_request_has_no_body():
    assert read("HTTP/1.1 200 OK\nContent-Length: 5\n\n", "HEAD").length == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "broke"),
        ("<html>\n\n", "not HTTP"),
        ("HTTP/1.1 2000 OK\n\n", "not HTTP"),
        ("HTTP/1.1 200 OK\nContent-Length: 1, 2\n\n", "two lengths"),
        ("HTTP/1.1 200 OK\nX: " + "a" * MAX_HEAD_BYTES + "\n\n", "longer than"),
        ("HTTP/1.1 200 OK\n" + "X: a\n" * MAX_HEAD_LINES + "\n", "more than"),
        ("HTTP/1.1 100 Continue\n\n" * MAX_HEAD_LINES, "more than"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals_name_their_cause(text, cause):
    with pytest.raises(Broken, match=cause):
        read(text)


WORD = st.text(string.ascii_letters + string.digits + ':;,="\x85\xa0\xe9', min_size=1, max_size=8)
FIELD = st.tuples(
    st.lists(WORD, max_size=3),
    st.sampled_from([" ", "\r\n ", "\n\t", "\r", "\0"]),
    st.sampled_from(["", "Bad Name: x\r\n", "no colon\r\n folded\r\n", "\xe9: x\n"]),
)


@given(st.lists(FIELD, max_size=8), st.sampled_from(["\r\n", "\n"]), st.binary(max_size=20))
def test_headers_read_back_whatever_stands_between_them(fields, end, body):
    lines = (f"{junk}X-{at}: {gap.join(words)} {end}" for at, (words, gap, junk) in enumerate(fields))
    stream = io.BytesIO(f"HTTP/1.1 200 OK{end}{''.join(lines)}{end}".encode("latin-1") + body)
    head = read_head(stream.readline, "GET")
    assert head.headers.fields == [(f"X-{at}", " ".join(each[0])) for at, each in enumerate(fields)]
    assert stream.read() == body


@given(st.text("\r\n\0 \t:a1\xff", max_size=60))
def test_no_value_holds_a_line_break_or_a_nul(noise):
    headers = read(f"HTTP/1.1 200 OK\nX:{noise}\n\n").headers
    assert headers.get_all("x")
    assert not set("\r\n\0") & set("".join(value for _, value in headers.fields))
