import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.catalog.clients.signing import Signer, Unauthenticated, read_authorization
from crawlerd.catalog.formats.keys import PublicKey

SEED = base64.b64encode(bytes(range(32))).decode()
KEY = PublicKey(base64.b64decode("A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="))
BODY = b'{"networkIds":["agri.example/prod"]}'
NOW = 1_800_000_000
OF_THE_BODY = "XAIKW7HrUr6MZHEY21J083OJHLY5tiHghn4TWRD8e+bO3T7PSYYvxog2ptHPe3orNqmZsfj4VElrlLwMDp48CA=="
OF_NOTHING = (
    "GviKzM2+ymLM0FloUfPynZesxH3aQlTYO5tLwtEhPVfL4CU/cnGZOmzwQumhM/jYuLwJgjz9FBP1tFFK5sk7BA==",
    "1p+ID/TjshwwiWkPjA94v1Id4dlbPM0dBrSE53JzL12BVaK/JAMXs9G+8SmYaEyuT4DvufH86CmWuvEZTQGuDw==",
)
HEADER = (
    'Signature keyId="mill.example|key-2027a|ed25519",algorithm="ed25519",created="1800000000",'
    f'expires="1800000300",headers="(created) (expires) digest",signature="{OF_THE_BODY}"'
)


def test_signatures_agree_with_the_vectors():
    assert Signer("mill.example", "key-2027a", SEED).authorization(BODY, NOW) == HEADER
    assert read_authorization(HEADER, NOW).is_by(KEY, BODY)
    assert not read_authorization(HEADER, NOW).is_by(KEY, b"")
    for signature in OF_NOTHING:
        assert read_authorization(HEADER.replace(OF_THE_BODY, signature), NOW).is_by(KEY, b"")


@given(st.permutations(HEADER.removeprefix("Signature ").split(",")))
def test_a_header_may_have_any_order_spaces_and_unquoted_numbers(pairs):
    header = "Signature " + ", ".join(pairs).replace('"1800000000"', "1800000000")
    assert read_authorization(header, NOW) == read_authorization(HEADER, NOW)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1800000000", "1800000006", "future"),
        ("1800000300", "1799999999", "expired"),
        ("1800000300", "1800003601", "lifetime"),
        ("1800000300", "1800000000", "lifetime"),
        ('algorithm="ed25519"', 'algorithm="rsa"', "algorithm"),
        ("mill.example|key-2027a", "https://registry.example/a/b/c", "keyId"),
        ("key-2027a", "..", "keyId"),
    ],
)
def test_a_bad_header_is_refused_with_its_cause(old, new, cause):
    with pytest.raises(Unauthenticated, match=cause):
        read_authorization(HEADER.replace(old, new), NOW)


@given(st.integers(0, len(HEADER)), st.integers(1, 20), st.text(max_size=5))
def test_no_damage_to_a_header_changes_the_signed_times(at, length, text):
    try:
        signed = read_authorization(HEADER[:at] + text + HEADER[at + length :], NOW)
    except Unauthenticated:
        return
    assert not signed.is_by(KEY, BODY) or (signed.created, signed.expires) == (NOW, NOW + 300)
