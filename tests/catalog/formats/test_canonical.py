import base64
import json
import struct

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.catalog.formats import canonical, jsonio
from crawlerd.catalog.formats.faults import Fault
from crawlerd.sandbox.publisher import go_json
from tests.support import cases

tricky_text = st.text(st.sampled_from('a"\\.0,}]&<\u2028é\0😂\ufb33'), max_size=8)
numbers = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.integers(-99, 99).map(float) | tricky_text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(tricky_text, inner, max_size=4),
)


def test_the_reference_form_matches_the_go_vectors():
    for case in cases("publisher/canonical.jsonl"):
        document = jsonio.parse(case["input"].encode())
        document.pop("signature", None)
        assert canonical.reference_form(document).decode() == case["signed"]
        assert case["signed"].encode() in canonical.signing_inputs(document)


def test_the_rfc_8785_form_matches_its_vectors():
    for case in cases("conformance/jcs.jsonl"):
        value = jsonio.parse(base64.b64decode(case["input_b64"]))
        assert canonical.rfc8785_form(value) == base64.b64decode(case["output_b64"])


def test_ten_thousand_numbers_are_written_as_rfc_8785_says():
    for case in cases("conformance/jcs_numbers.jsonl"):
        assert (
            canonical.rfc8785_form(struct.unpack(">d", bytes.fromhex(case["bits"]))[0]).decode()
            == case["text"]
        )


@given(values)
def test_both_forms_agree_with_independent_encoders(value):
    inputs = list(canonical.signing_inputs([value]))
    assert canonical.rfc8785_form([value]) == rfc8785.dumps([value])
    assert canonical.reference_form([value]) == go_json([value])
    assert rfc8785.dumps([value]) in inputs
    assert go_json([value]) in inputs


@given(values)
def test_every_signing_input_stands_for_the_same_value(value):
    for text in canonical.signing_inputs([value]):
        assert json.loads(text, parse_int=float) == json.loads(json.dumps([value]), parse_int=float)


def test_ordinary_content_verifies_at_the_first_try():
    value = {"price": 25.0, "name": 'Salt & "25.0,"', "at": [12.5, 77.0], "é": "\\"}
    assert next(canonical.signing_inputs(value)) == go_json(value)


@pytest.mark.parametrize(
    "number", ["9007199254740993", "18446744073709551616", "-9223372036854775809", "-0", "1" + "0" * 30]
)
def test_integers_pass_through_unchanged(number):
    assert jsonio.dump(jsonio.parse(b'{"n": %s}' % number.encode())) == b'{"n":%s}' % number.encode()


@pytest.mark.parametrize("raw", [b'\xef\xbb\xbf{"a":\r\n1}', '{"a":1}'.encode("utf-16")])
def test_json_is_read_in_the_encodings_that_editors_save(raw):
    assert jsonio.parse(raw) == {"a": 1}


@given(st.binary(max_size=40) | st.text('[]{}":,-019e.\\ud', max_size=30).map(str.encode), st.booleans())
def test_any_bytes_give_a_value_or_a_fault(raw, tolerant):
    try:
        text = jsonio.dump(jsonio.parse(raw, tolerant=tolerant))
    except Fault as fault:
        assert fault.code in ("not_json", "too_deep")
    else:
        assert jsonio.dump(jsonio.parse(text)) == text


def test_the_stated_depth_is_the_real_one():
    def nested(depth):
        return b"[" * depth + b"1" + b"]" * depth

    assert list(canonical.signing_inputs(jsonio.parse(nested(jsonio.MAX_DEPTH)))) == [
        nested(jsonio.MAX_DEPTH)
    ]
    for depth in (jsonio.MAX_DEPTH + 2, 200_000):
        with pytest.raises(Fault, match="too_deep"):
            jsonio.dump(jsonio.parse(nested(depth)))


def test_a_flood_of_empty_objects_is_refused_before_it_is_parsed():
    with pytest.raises(Fault, match="too_large"):
        jsonio.parse(b"[" + b"{}," * 2_000_000 + b"{}]")
