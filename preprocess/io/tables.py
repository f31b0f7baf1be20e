"""CSV as spreadsheets save it and open it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from smarthome.data_manifests import SmarthomeError

from .errors import errors_about
from .sources import Source

_CONTROL_CODES = re.compile(r"\x1b\[[\d;]*m|\x00")  # a terminal's colours, and the padding of fixed-width exports
_STOPS = ".,;:\u3002"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Table:
    columns: list[str]  # as written
    rows: dict[int, list[str]]  # by line number, each as long as `columns`
    delimiter: str

    def records(self) -> dict[int, dict[str, str]]:
        """Rows keyed by `column_key`. Of two columns with one key, the first counts."""
        keys = [column_key(column) for column in self.columns]
        return {line: dict(zip(keys[::-1], row[::-1])) for line, row in self.rows.items()}


def column_key(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


def label_key(label: str) -> str:
    """Equal for one label as it is typed in different ways. C and C++, or 1.5 and 15, stay apart.

    What does not count: case, spaces, invisible characters, Unicode form, quotes around it, a stop or comma after it,
    a hyphen or underscore between its words, and the .0 that a spreadsheet adds to a number.
    """
    text = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", label).casefold())).replace(" ", "")
    key = re.sub(r"^[\"'\u201c\u2018](.+)[\"'\u201d\u2019]$", r"\1", text.rstrip(_STOPS)).rstrip(_STOPS)
    key = re.sub(r"(?<=[^\W\d_])[-_\u2010-\u2014](?=[^\W\d_])", "", key)
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key) or text


def read_table(path: Path, required: Sequence[str]) -> Table:
    """The rows below the first line that names every required column. Empty rows are left out."""
    text = Source(path).text()
    with errors_about(path, csv.Error):
        for delimiter in ",;\t":
            lines = io.StringIO(text, newline="")
            probe = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            header = next((row for row in probe if set(required) <= set(map(column_key, row))), None)
            if header is not None:
                columns = [name.strip() for name in header]
                return Table(columns, _rows(lines, delimiter, columns, probe.line_num), delimiter)
        raise SmarthomeError(f"no header line with the columns {', '.join(required)}")


def _rows(lines: Iterable[str], delimiter: str, columns: list[str], lines_before: int) -> dict[int, list[str]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    for raw in reader:
        cells, line = [_CONTROL_CODES.sub("", cell).strip() for cell in raw], lines_before + reader.line_num
        if any(cells[len(columns) :]):
            raise SmarthomeError(f"line {line} has more cells than the header; quote text that holds {delimiter!r}")
        if any(cells) and cells != columns:
            rows[line] = (cells + [""] * len(columns))[: len(columns)]
    return rows


def as_text(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def format_table(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    writers = {q: csv.writer(text, lineterminator="\n", quoting=q) for q in (csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC)}
    for row in rows:
        cells = [as_text(cell) for cell in row]
        # Where lists are separated by semicolons or tabs, an unquoted one would start a new cell.
        splits = any(mark in cell for cell in cells if isinstance(cell, str) for mark in ";\t\r")
        writers[csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL].writerow(cells)
    return text.getvalue()


def parse_own_table(text: str) -> list[list[str]]:
    """The reverse of `format_table`, with its numbers as text."""
    return [list(map(from_text, row)) for row in csv.reader(io.StringIO(text, newline=""))]
