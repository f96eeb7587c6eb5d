"""Case-insensitive search that does not depend on the database's locale."""

from collections import defaultdict
from functools import cache

_LAST_LETTER_WITH_CASE = 0x1FFFF
_LONGEST_FOLD = 3


def pattern(text: str) -> str:
    """A regular expression, for Postgres and Python alike, that finds `text` in any case."""
    rest, parts = _fold(text), []
    while rest:
        piece = _first_piece(rest)
        spelt_out = "".join(_one_of(letter + _folding_to().get(letter, "")) for letter in piece)
        if len(piece) > 1:
            spelt_out = f"(?:{spelt_out}|{_one_of(_folding_to()[piece])})"
        parts.append(spelt_out)
        rest = rest[len(piece) :]
    return "".join(parts)


def _fold(text: str) -> str:
    """Unicode's case folding, except that the Turkish dotted and dotless i both count as i."""
    return text.upper().casefold().replace("i\u0307", "i")


def _first_piece(folded: str) -> str:
    """The first letter, or several if one character folds to them, as ß does to ss."""
    for length in range(_LONGEST_FOLD, 1, -1):
        if folded[:length] in _folding_to():
            return folded[:length]
    return folded[0]


@cache
def _folding_to() -> dict[str, str]:
    """For each case-folded string, the other characters that fold to it."""
    characters: dict[str, str] = defaultdict(str)
    for character in map(chr, range(_LAST_LETTER_WITH_CASE + 1)):
        folded = _fold(character)
        if folded != character:
            characters[folded] += character
    return dict(characters)


def _one_of(characters: str) -> str:
    return "[" + "".join(f"\\U{ord(each):08x}" for each in characters) + "]"
