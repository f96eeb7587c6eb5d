"""Turns the rows of a seller's table into a Beckn catalog. No I/O."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, time
from decimal import Decimal
from unicodedata import normalize

from crawlerd.catalog.formats.jsonio import Json
from crawlerd.errors import CrawlerdError
from crawlerd.text import printable

Row = Sequence[object]

REQUIRED = ("id", "name", "price", "currency")
ROWS_ABOVE_HEADER = 50
_IN_DESCRIPTOR = {"description": "shortDesc", "barcode": "code", "image": "thumbnailImage"}
_RESOURCE = {
    "@context": "https://schema.beckn.io/RetailResource/v2.1/context.jsonld",
    "@type": "RetailResource",
}
_OFFER = {"@context": "https://schema.beckn.io/RetailOffer/v2.1/context.jsonld", "@type": "RetailOffer"}
_PROBLEMS_SHOWN = 20
_EXACT_DIGITS = 15
_AROUND_A_PRICE = re.compile(r"^(?:Rs\.?|[A-Z]{3}|[$€£₹¥])|(?:[A-Z]{3}|[$€£₹¥]|/-)$|[\s'\u2019]")
_PRICE = {
    ".": re.compile(r"([0-9]+|[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3})(\.[0-9]+)?|\.[0-9]+"),
    ",": re.compile(r"([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?|,[0-9]+"),
}
_GROUPED = re.compile(r"[0-9]{1,3}([,. \u202f'][0-9]{3}){2,}")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+E\+[0-9]{1,2}", re.IGNORECASE)


class BadTable(CrawlerdError):
    def __init__(self, problems: Sequence[str]) -> None:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        super().__init__("\n".join([*problems[:_PROBLEMS_SHOWN], *more]))


class _BadCell(Exception):
    def __init__(self, column: str, problem: str) -> None:
        super().__init__(f"column {column}: {problem}")


def header_place(rows: Sequence[Row]) -> int | None:
    """Returns the index of the first row that has the required names. A title may stand above it."""
    return next(
        (n for n, row in enumerate(rows[:ROWS_ABOVE_HEADER]) if set(REQUIRED) <= set(_names(row))), None
    )


def no_header(rows: Sequence[Row]) -> BadTable:
    missing = min(
        ([name for name in REQUIRED if name not in _names(row)] for row in [*rows[:ROWS_ABOVE_HEADER], ()]),
        key=len,
    )
    return BadTable(
        [f"the table needs a header with {', '.join(REQUIRED)}; it has no column {', '.join(missing)}"]
    )


def to_catalog(rows: Sequence[Row], catalog_id: str, node_id: str, shop_name: str) -> Json:
    """Raises BadTable, which names the row and column of each fault."""
    if (place := header_place(rows)) is None:
        raise no_header(rows)
    names = _names(rows[place])
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BadTable([f"row {place + 1}: the column {printable(twice[0], 50)} is there twice"])
    filled = {n: row for n, row in enumerate(rows, 1) if n > place + 1 and any(map(_text, row))}
    prices = [row[names.index("price")] for row in filled.values() if len(row) > names.index("price")]
    marks = _decimal_marks(prices)
    resources, offers, problems = [], [], []
    first_rows: dict[str, int] = {}
    for number, row in filled.items():
        try:
            resource, offer = _item(_cells(names, row), marks, catalog_id)
            if (first := first_rows.setdefault(resource["id"], number)) != number:
                raise _BadCell("id", f"row {first} has the same id, {printable(resource['id'], 50)}")
            resources.append(resource)
            offers.append(offer)
        except _BadCell as error:
            problems.append(f"row {number}, {error}")
    if problems:
        raise BadTable(problems)
    provider = {"id": node_id, "descriptor": {"name": shop_name}}
    descriptor = {"name": catalog_id.rpartition("/")[2] or catalog_id}
    return {
        "id": catalog_id,
        "descriptor": descriptor,
        "provider": provider,
        "resources": resources,
        "offers": offers,
    }


def _names(row: Row) -> list[str]:
    return [" ".join(_text(cell).lower().split()) for cell in row]


def _cells(names: Sequence[str], row: Row) -> dict[str, object]:
    cells = {}
    for place, cell in enumerate(row):
        if not _text(cell):
            continue
        if place >= len(names) or not names[place]:
            raise _BadCell(
                str(place + 1), "it has a value but no header; put a value that holds a comma in quotes"
            )
        cells[names[place]] = cell
    for name in REQUIRED:
        if name not in cells:
            raise _BadCell(name, "it is empty")
    return cells


def _item(cells: dict[str, object], marks: str, catalog_id: str) -> tuple[Json, Json]:
    value, currency = _price(cells.pop("price"), marks), _text(cells.pop("currency")).upper()
    if not re.fullmatch("[A-Z]{3}", currency):
        raise _BadCell(
            "currency", f"expected three letters such as INR or EUR, found {printable(currency, 50)}"
        )
    texts = {
        name: _code(name, cell) if name in ("id", "barcode") else _text(cell) for name, cell in cells.items()
    }
    name, descriptor = texts.pop("id"), {"name": texts.pop("name")}
    if "|" in name:
        raise _BadCell("id", "Discovery cannot search an id with |")
    descriptor |= {key: texts.pop(column) for column, key in _IN_DESCRIPTOR.items() if column in texts}
    kind = {"@type": texts.pop("@type", _RESOURCE["@type"])}
    resource = {"id": name, "descriptor": descriptor, "resourceAttributes": _RESOURCE | kind | texts}
    attributes = _OFFER | {"price": {"currency": currency, "value": value}}
    return resource, {"id": f"{catalog_id}/{name}", "resourceIds": [name], "offerAttributes": attributes}


def _text(cell: object) -> str:
    """Spells a spreadsheet's number, date or switch as a clean CSV file would."""
    if isinstance(cell, float):
        return f"{Decimal(f'{cell:.{_EXACT_DIGITS}g}'):f}"
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    return (
        str(cell).upper()
        if isinstance(cell, bool)
        else normalize("NFC", str(cell)).strip().replace("\r\n", "\n").replace("\xa0", " ")
    )


def _code(column: str, cell: object) -> str:
    text = _text(cell)
    if _ROUNDED.fullmatch(text) or (isinstance(cell, float) and abs(cell) >= 10**_EXACT_DIGITS):
        raise _BadCell(
            column, f"the spreadsheet has rounded it to {text}; format the column as text and type it again"
        )
    if column == "barcode" and _GROUPED.fullmatch(text):
        return re.sub("[^0-9]", "", text)
    return re.sub(r"^([0-9]{8,})[.,]0+$", r"\1", text)


def _readings(cell: str) -> dict[str, Decimal]:
    """Returns the price under each decimal mark with which it can be read."""
    if _ROUNDED.fullmatch(cell.strip()) and len(cell) < 20:
        return dict.fromkeys(_PRICE, Decimal(cell.replace(",", ".")))
    digits = _AROUND_A_PRICE.sub("", cell.strip())
    return {
        mark: Decimal(digits.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark, pattern in _PRICE.items()
        if len(digits) < 30 and pattern.fullmatch(digits)
    }


def _decimal_marks(prices: Sequence[object]) -> str:
    """Returns the marks that the column's unambiguous prices use, which decide how 1,250 is read."""
    readings = (_readings(each) for each in prices if isinstance(each, str))
    return "".join({mark for each in readings if len(each) == 1 for mark in each})


def _price(cell: object, marks: str) -> int | float:
    text = _text(cell)
    readings = _readings(text)
    if len(set(readings.values())) > 1:
        mark = marks if isinstance(cell, str) else "."
        if mark not in readings:
            choices = " or ".join(f"{each.normalize():f}" for each in sorted(readings.values()))
            raise _BadCell("price", f"{text} may mean {choices}; write it with two decimals")
        readings = {mark: readings[mark]}
    if not readings:
        raise _BadCell("price", f"expected a number of 0 or more, found {printable(text, 50)}")
    value = min(readings.values())
    if len(value.normalize().as_tuple().digits) > _EXACT_DIGITS or value >= 10**_EXACT_DIGITS:
        raise _BadCell("price", f"it has over {_EXACT_DIGITS} digits")
    return int(value) if value == int(value) else float(value)
