"""Where the table is in a delimited file: its separator, its header, and what surrounds it."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hdb.loading.options import Options, folded
from tick.errors import DataError

SEPARATORS = ",;\t|"
_SAMPLE_RECORDS = 100
_DATA = re.compile(r"\s*[-+(]?[.,]?\d[\d\s.,;|:/+\-TZeE)]*")
_TRAILER = re.compile(
    r"\s*(#|©|-{3}|\(?[\d,]+ (rows?|records?|lines?)\b|"
    r"(end|eof|trailer|(grand )?totals?|sum|count|rows|records?|source|notes?|copyright)\b)",
    re.IGNORECASE,
)


class Record(NamedTuple):
    cells: list[str]
    line: int  # of its start, from 0
    end: int  # in characters

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


class Layout(NamedTuple):
    """Rows have a cell for each of `names`, and start at character `start`."""

    separator: str
    names: list[str]
    start: int
    padded: bool  # a space follows each separator


def records(text: str, separator: str) -> Iterator[Record]:
    """Those that are not blank, up to the first that is too long for Python's parser."""
    stream = io.StringIO(text, newline="")
    reader, line = csv.reader(iter(stream.readline, ""), delimiter=separator), 0
    try:
        for cells in reader:
            if (record := Record(cells, line, stream.tell())).filled:
                yield record
            line = reader.line_num
    except csv.Error:
        return


def find_layout(name: str, text: str, options: Options, expected: Collection[str]) -> Layout:
    """`expected` are names that the header should hold."""
    samples = {
        separator: list(itertools.islice(records(text, separator), _SAMPLE_RECORDS))
        for separator in options.separator or SEPARATORS
    }
    if options.names:
        return _named(name, samples, options.names)
    wanted = set(map(folded, expected))

    def merit(choice: tuple[str, int]) -> tuple[int, bool, bool, int, int]:
        sample, row = samples[choice[0]], choice[1]
        cells, width = sample[row].filled, widths[choice[0]]
        heading = not any(map(_DATA.fullmatch, cells)) and 2 * len(cells) > width
        return len(wanted.intersection(map(folded, cells))), width > 1, heading, min(width, len(cells)), -row

    widths = {
        separator: Counter(len(record.cells) for record in reversed(sample)).most_common(1)[0][0]
        for separator, sample in samples.items()
        if sample
    }
    choices = [(separator, row) for separator, sample in samples.items() for row in range(len(sample))]
    if not choices:
        raise DataError(f"{name} is empty")
    separator, row = max(choices, key=merit)
    header, *rows = samples[separator][row:]
    matches, _, heading, *_ = merit((separator, row))
    if not matches and (not heading or _holds_data(samples[separator][:row], len(header.cells))):
        raise DataError(
            f"{name} has no header that I can find; name its {widths[separator]} columns in order with names="
        )
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    return _with_rows(separator, names, header.end, rows)


def _holds_data(above: list[Record], width: int) -> bool:
    return any(len(record.filled) == width and any(map(_DATA.fullmatch, record.cells)) for record in above)


def _with_rows(separator: str, names: list[str], start: int, rows: list[Record]) -> Layout:
    cells = rows[0].cells if rows else []
    if not any(cell.strip() for cell in cells[len(names) :]):  # rows may end in a separator
        names = names + [""] * (len(cells) - len(names))
    padded = len(cells) > 1 and all(cell.startswith(" ") for row in rows[:3] for cell in row.cells[1:])
    return Layout(separator, names, start, padded)


def _named(name: str, samples: dict[str, list[Record]], names: Sequence[str]) -> Layout:
    def fits(record: Record) -> bool:
        return len(record.cells) >= len(names) and not "".join(record.cells[len(names) :]).strip()

    separator = max(samples, key=lambda separator: sum(map(fits, samples[separator])))
    rows, start = samples[separator], 0
    if not any(map(fits, rows)):
        if widths := [len(sample[len(sample) // 2].cells) for sample in samples.values() if sample]:
            raise DataError(f"{name} has {max(widths)} columns, but names= has {len(names)}")
        raise DataError(f"{name} is empty")
    while rows and (_is_title(rows[0], len(names)) or _is_header(rows[0], names)):
        start = rows.pop(0).end
    return _with_rows(separator, list(names), start, rows)


def _is_header(record: Record, names: Sequence[str]) -> bool:
    return all(
        not name or folded(cell) == folded(name) for cell, name in zip(record.cells, names, strict=False)
    )


def _is_title(record: Record, width: int) -> bool:
    first = record.filled[0]
    prose = len(record.filled) == 1 < width and re.search(
        r"[^\W\d]{2}.*\s\S|\s[^\W\d]{2}|^sep=", first.strip()
    )
    return bool(prose or first.startswith("# " if len(record.cells) == width else "#"))


def is_trailer(cells: list[str], layout: Layout, times: Collection[int], ended: bool) -> bool:
    """Whether a last line is a total or a remark. A row cut short is neither, nor is the ticker END.

    `times` are the places of the columns that hold times, and `ended` says that the line has its line end.
    """
    record, width = Record(cells, 0, 0), len(layout.names)
    if len(cells) != width:
        remark = ended and len(cells) == 1 and _is_title(record, width)
        return bool(remark or _TRAILER.match(record.filled[0]))
    if times:
        timeless = not any(re.search(r"\d", cells[place]) for place in times)
        labelled = any(_TRAILER.match(cells[place]) for place in times)
        return labelled or (timeless and bool(_TRAILER.match(record.filled[0]) or _is_title(record, width)))
    return width > 1 and record.filled[0].strip() in (
        "Total",
        "Totals",
        "Grand Total",
        "Grand total",
        "TOTAL",
    )
