"""Numbers from text and CSV files, as spreadsheets, NumPy, MATLAB and people write them."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

_HEAD_ROWS = 200  # that decide the layout
_MAX_LINE = 16 << 20
_MISSING = {"", "na", "n/a", "#n/a", "null", "none"}
_IQ_TITLES = ({"i", "q"}, {"re", "im"}, {"real", "imag"}, {"real", "imaginary"})
_TIDY_NUMBER = str.maketrans("\u2212\u2013", "--", "[]' ")
_SPACED_COMPLEX = re.compile(r"(?<=[\d.]) *([+-]) +(?=[\d.e+-]+[ij]\b)")
_LIST_BRACKETS = re.compile(r"^\s*(\w+\s*=\s*)?([\w.]*\()?[\[{]|[\]}]\)?;?\s*$")


def read_numbers(path: Path, column: str | None = None, wrapped: bool = False) -> Iterator[complex]:
    """The values of one column, or of a file's only row.

    `column` is a title or a position from 1, or two of them, as in "I,Q", for complex values.
    A missing value is NaN. With `wrapped`, rows of more than two values under no titles are read
    as one long row, and two columns as I and Q.
    """
    lines = _lines(path)
    head = list(itertools.islice(lines, _HEAD_ROWS))
    table = _Table(path, [line for _, line in head])
    rows = ((number, table.split(line)) for number, line in itertools.chain(head, lines))
    body = (row for row in itertools.islice(rows, table.first_row, None) if any(row[1]))
    is_list = len(table.rows) == 1 or (wrapped and table.width > 2 and not table.titles)
    if is_list and column is None:
        for number, row in body:
            yield from (table.value(cell, number) for cell in (row if row[-1] else row[:-1]))
        return
    real, *imaginary = table.named(column) if column else table.only_series(wrapped)
    for number, row in body:
        if any(row[table.width :]):
            raise ValueError(f"{path}, line {number}: more than the {table.width} columns above")
        if real and table.rows[0][0][:1].isdigit() and row[0][:1].isalpha():
            raise ValueError(f"{path}, line {number}: {row[0][:40]!r} is no time or index")
        row += [""] * (table.width - len(row))
        value = table.value(row[real], number)
        yield value + 1j * table.value(row[imaginary[0]], number) if imaginary else value


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), 1):
            if "\0" in line:
                raise ValueError(f"{path} is not UTF-8 text: save it as that, or give its type")
            if len(line) == _MAX_LINE:
                raise ValueError(f"{path}, line {number} is too long: put one value on a line")
            if line.strip() and not re.match(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//|sep=|```)", line):
                yield number, unicodedata.normalize("NFKC", line.rstrip("\n"))


def parse_number(cell: str) -> complex | None:
    if cell.startswith("(") and "j" not in cell:  # a spreadsheet's negative number, or not
        return None
    try:
        return complex(re.sub("[iI]$", "j", cell.translate(_TIDY_NUMBER)))
    except ValueError:
        return None


def _is_numeric(cell: str) -> bool:
    """Whether it is meant as a number, be it one that can be read or not."""
    return bool(
        re.fullmatch(r"[-+.(\[]*\d[-+\d.,eEijIJ]*[)\]]*", cell.translate(_TIDY_NUMBER))
    ) and (
        not re.search(r"\d[-.]\d+[-.]\d+$", cell)  # a date
    )


def _is_damaged(cell: str) -> bool:
    """Whether it stands where a number was lost or spoilt, and so is no title."""
    is_lost = cell.lower() in {*_MISSING, "nan", "inf", "-inf", "infinity"} or cell.startswith("#")
    return is_lost or bool(re.search(r"\d\.\d+$", cell))


def _first_data_row(rows: list[list[str]], final: list[str]) -> int:
    """Data has numbers where the final row has. Damaged rows just above it are not titles."""
    numeric = [column for column, cell in enumerate(final) if _is_numeric(cell)]

    def cells(row: int) -> list[str]:
        return [rows[row][column] for column in numeric if column < len(rows[row])]

    first = next(k for k in range(len(rows)) if cells(k) and all(map(_is_numeric, cells(k))))
    while first and len(above := cells(first - 1)) == len(numeric):
        if not any(above) or not all(_is_numeric(cell) or _is_damaged(cell) for cell in above):
            break
        first -= 1
    return first


class _Table:
    """The layout of a file, worked out from its first lines."""

    def __init__(self, path: Path, head: list[str]) -> None:
        self.path = path
        later = head[len(head) // 2 :]
        self.separator = next((s for s in ";\t|," if any(s in x.strip("; ") for x in later)), " ")
        rows = [self.split(line) for line in head]
        final = next((row for row in reversed(rows) if any(map(_is_numeric, row))), None)
        if final is None:
            raise ValueError(f"{path} holds no numbers")
        self.first_row = _first_data_row(rows, final)
        self.rows = [row for row in rows[self.first_row :] if any(row)]
        self.width = max(k + 1 for row in self.rows for k, cell in enumerate(row) if cell)
        above = [row for row in rows[: self.first_row] if len([*filter(None, row)]) > 1]
        self.titles = [[title.lower() for title in row] for row in above]
        cells = [cell for row in self.rows for cell in row if _is_numeric(cell)]
        # 1,234 alone could be a decimal or a thousand.
        self.has_decimal_comma = not any("." in cell for cell in cells) and any(
            "," in cell and not re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", cell) for cell in cells
        )

    def split(self, line: str) -> list[str]:
        line = _SPACED_COMPLEX.sub(r"\1", _LIST_BRACKETS.sub("", line))
        if self.separator == " ":
            return [cell.strip('";') for cell in line.split()]
        cells = csv.reader([line], delimiter=self.separator, skipinitialspace=True)
        try:
            return [cell.strip() for cell in next(cells)]
        except csv.Error as error:
            raise ValueError(f"{self.path}: {error}") from None

    def value(self, cell: str, line: int) -> complex:
        value = parse_number(cell.replace(",", ".") if self.has_decimal_comma else cell)
        if value is None and cell.lower() not in _MISSING:
            raise ValueError(f"{self.path}, line {line}: {cell[:40]!r} is no number like -1234.5")
        return complex("nan") if value is None else value

    def named(self, columns: str) -> list[int]:
        def find(name: str) -> int:
            for titles in self.titles:
                if name in titles:
                    return titles.index(name)
            if name.isdecimal() and 1 <= int(name) <= self.width:
                return int(name) - 1
            raise ValueError(f"{self.path} has no column {name!r}, only {self._listing()}")

        is_title = any(columns.lower() in titles for titles in self.titles)
        names = [columns] if is_title else columns.split(",", 1)
        return [find(name.strip().lower()) for name in names]

    def only_series(self, pairs_are_iq: bool) -> list[int]:
        """The one column of numbers that is no index or clock, or the columns of I and Q."""
        filled = [k for k in range(self.width) if any(map(_is_numeric, self._cells(k)))]
        series = [k for k in filled if not self._only_rises(k)] or filled
        for titles, pair in itertools.product(self.titles, _IQ_TITLES):
            if pair <= set(titles):
                return sorted(map(titles.index, pair), key=lambda k: titles[k][:2] in ("q", "im"))
        if len(series) == 1 or (len(series) == 2 and pairs_are_iq):
            return series
        raise ValueError(
            f"{self.path} has the columns {self._listing()}: choose one with --column, or two, "
            "as in --column 1,2, for I and Q. If its commas are decimal ones, make them points"
        )

    def _cells(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if column < len(row)]

    def _only_rises(self, column: int) -> bool:
        values = [parse_number(cell.replace(",", ".")) for cell in self._cells(column)]
        reals = [value.real for value in values if value is not None]
        return len(reals) > 4 and all(a < b for a, b in itertools.pairwise(reals))

    def _listing(self) -> str:
        return ", ".join(self.titles[-1] if self.titles else map(str, range(1, self.width + 1)))
