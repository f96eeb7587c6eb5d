"""Reads what a seller publishes from: a Beckn catalog as JSON, a CSV file or an Excel workbook."""

import csv
import io
import zipfile
from itertools import islice
from pathlib import Path

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.publisher import table
from crawlerd.catalog.publisher.table import BadTable, Row
from crawlerd.config.settings import MIB
from crawlerd.errors import ConfigError
from crawlerd.saved_files import read_saved

SUFFIXES = (".json", ".csv", ".tsv", ".txt", ".xlsx")
MAX_BYTES = 100 * MIB
_SEPARATORS = ",;\t|"


def read_source(path: Path, catalog_id: str | None, node_id: str, shop_name: str) -> Json:
    """Returns the unsigned catalog, whose shape is not checked yet. A table needs `catalog_id`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError([f"{path}: expected a file that ends in {', '.join(SUFFIXES)}"])
    if suffix == ".json":
        document: Json = jsonio.parse(read_saved(path, MAX_BYTES).encode())
        return document
    if not catalog_id:
        raise ConfigError(
            [f"give --catalog, the id under which buyers get {path.name}, such as {node_id}/menu"]
        )
    rows = _workbook_rows(path) if suffix == ".xlsx" else _csv_rows(read_saved(path, MAX_BYTES))
    return table.to_catalog(rows, catalog_id, node_id, shop_name)


def _csv_rows(text: str) -> list[list[str]]:
    """The separator is the one that makes the most of a header."""

    def names_found(separator: str) -> int:
        top = islice(csv.reader(io.StringIO(text, newline=""), delimiter=separator), table.ROWS_ABOVE_HEADER)
        return max(
            (len({cell.strip().lower() for cell in row} & {*table.REQUIRED}) for row in top), default=0
        )

    rows: list[list[str]] = []
    try:
        separator = max(_SEPARATORS, key=names_found)
        rows.extend(
            csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error as error:
        raise BadTable(
            [f"row {len(rows) + 1}: a quote is not closed, or is followed by more text ({error})"]
        ) from None
    return rows


def _workbook_rows(path: Path) -> list[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > 5 * MAX_BYTES:
                raise BadTable([f"{path} unpacks to over {5 * MAX_BYTES} bytes"])
        workbook = CalamineWorkbook.from_path(path)
        sheets: dict[str, list[Row]] = {
            name: list(
                workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            )
            for name in workbook.sheet_names
        }
    except (zipfile.BadZipFile, CalamineError) as error:
        raise BadTable([f"{path} is not an Excel workbook, or has a password: {error}"]) from None
    tables = [name for name, rows in sheets.items() if table.header_place(rows) is not None]
    if len(tables) > 1:
        raise BadTable(
            [f"the sheets {' and '.join(tables)} each hold a table; save each as a file of its own"]
        )
    return sheets[tables[0]] if tables else next(iter(sheets.values()), [])
