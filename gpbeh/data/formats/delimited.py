"""Delimited text as a table: its separator, its header, the lines that are samples and their numbers."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from ..record import Array
from .arrow import parsed
from .cells import GAPS, decimal_marks, kind_of, to_numbers
from .settings import stated_steps
from .table import HEAD

Row = list[str]
Mentions = Callable[[Row], int]

_HEAD_CHARACTERS = 1 << 19
_COMMENT = re.compile(r"\s*(#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)#*|%+|//)\s*")
_SUMMARY = re.compile(
    r"(grand )?(totals?|sum|mean|average|avg|min|max|median|count|st\.? ?d(ev)?|variance)\W*", re.I
)
_SIMPLE = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_SYMBOL = (
    r"([numcdhkMGµμ]?(s|m|g|l|L|A|V|W|J|N|Nm|Wh|Pa|Hz|bar|mol|Ω)|K|C|F|h|min|rad|rpm|psi|ppm|%|°[CF]?"
    r"|(?i:sec|second|volt|amp|ampere|watt|meter|metre|ohm|deg ?[cf]?|degree|percent|count|unit)s?)\^?[23²³]?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|(1(?=/)|{_SYMBOL})([/*·]{_SYMBOL})*")


class DelimitedText:
    """A `Table` of text. Its layout is judged from the first lines, and every line is checked against it.

    What the caller wants settles layouts that the file leaves open: `mentions` counts the wanted names in a
    row, and `only_first` says that nothing but position 0 is wanted. If the source `has_spacers`, an empty
    row need not be a gap.
    """

    def __init__(
        self,
        text: str,
        *,
        separator: str | None,
        decimal: str | None,
        mentions: Mentions,
        only_first: bool,
        has_spacers: bool = False,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ','; got {decimal!r}")
        separator = "\t" if separator == r"\t" else separator  # as typed in a shell
        if separator is not None and (
            not isinstance(separator, str) or not re.fullmatch(r'[^"\r\n]', separator)
        ):
            raise ValueError(f"separator must be one character, such as ';' or ' '; got {separator!r}")
        self.text, self.has_spacers = text, has_spacers
        self.lines = self.text[:_HEAD_CHARACTERS].split("\n")
        self.is_long = len(self.text) > _HEAD_CHARACTERS and len(self.lines) > 2 * HEAD
        if not self.is_long:
            self.lines = self._all_lines()
        self.decimal = decimal
        self.separator = separator or _separator(self.lines, decimal, mentions, only_first)
        head = {
            line: [cell.strip() for cell in row]
            for line, row in islice(_rows(self.lines, self.separator), HEAD)
            if any(map(str.strip, row)) or len(row) > 1
        }
        header, self.start = _layout(head, self.separator, mentions)
        steps = stated_steps(self.lines[: self.start - 1], self.separator)
        self.scalars = {f"{number}.dt": step for number, step in enumerate(steps)}
        self.samples = [row for line, row in head.items() if line >= self.start and _has_number(row)]
        if not self.samples:
            raise ValueError(
                f"no rows of numbers found in its first {min(len(self.lines), HEAD)} line(s); "
                "check the export, or give separator= and decimal="
            )
        self.usual = _usual_length(self.samples)
        if self.separator == " " and len(header) > self.usual:
            header = re.findall(
                r"\S+(?: [\[(]\S*[\])](?!\S))?", " ".join(header)
            )  # units stay with their names
        width = max(_filled(row) for row in self.samples if len(row) == self.usual)
        width = max(_filled(header), min(len(header), width)) if header else width
        self.names = header[:width] or [""] * width

    def head(self, position: int) -> np.ndarray:
        cells = [row[position] if position < len(row) else "" for row in self.samples]
        if not self._has_numbers(position):
            return np.array(cells, dtype=object)
        pointed = (cell.replace(",", ".").replace("−", "-") for cell in cells)
        return np.array([float(cell if re.fullmatch(_SIMPLE, cell, re.I) else "nan") for cell in pointed])

    def columns(self, positions: Sequence[int], clocks: Sequence[int]) -> tuple[Array, list[np.ndarray]]:
        numeric = {*positions, *filter(self._has_numbers, clocks)}
        found = self._by_arrow(numeric, {*clocks} - numeric) if self.is_long else None
        if found is None:
            self.lines = self._all_lines()
            found = self._line_by_line([*dict.fromkeys([*positions, *clocks])], numeric, bool(clocks))
        return np.array([found[position] for position in positions]).T, [found[each] for each in clocks]

    def place(self, row: int) -> str:
        return f"line {self._sample_lines[row]}"

    def _has_numbers(self, position: int) -> bool:
        kinds = Counter(kind_of(row[position]) for row in self.samples if position < len(row))
        return kinds["number"] >= kinds["stamp"] + kinds["word"]

    def _line_by_line(self, positions: list[int], numeric: set[int], is_timed: bool) -> dict[int, np.ndarray]:
        width, usual = len(self.names), self.usual
        lines: list[int] = []
        cells: list[str] = []
        empty: list[int] = []
        last: Row = []
        for line, row in _rows(self.lines, self.separator, self.start):
            # Nearly every row starts with a number and has the usual length, and needs no closer look.
            odd = len(row) != usual or usual < width or row[0].lstrip()[:1] in "#%/"
            if odd or (usual > width and any(row[width:])):
                if not _filled(row):
                    # A blank line holds no cell, unless the table has one column.
                    if not is_timed and (len(row) > 1 or (width == 1 and (lines or row))):
                        empty.append(line)
                    continue
                if not self._is_sample(line, row):
                    continue
            if empty:  # only rows with a sample after them count: spreadsheets leave empty ones at the end
                self._check_gap(empty[0])
                lines += empty
                cells += [""] * (len(empty) * len(positions))
                empty = []
            lines.append(line)
            for position in positions:
                cells.append(row[position])
            last = row
        label = next(filter(None, map(str.strip, last)), "")
        if _SUMMARY.fullmatch(label) and sum(label in row for row in self.samples) < 2:
            raise ValueError(f"line {lines[-1]} is a summary ({label!r}), not a sample; delete it")
        marks = decimal_marks({cell for row in self.samples for cell in row})
        self._sample_lines: Sequence[int] = lines

        def column(index: int, position: int) -> np.ndarray:
            own, name = cells[index :: len(positions)], self.names[position] or position
            if position not in numeric:
                return np.array(own, dtype=object)
            return to_numbers(own, self.decimal, marks, lambda row: f"{self.place(row)}, column {name!r}")

        return {position: column(index, position) for index, position in enumerate(positions)}

    def _all_lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")

    def _by_arrow(self, numeric: set[int], textual: set[int]) -> dict[int, np.ndarray] | None:
        """Return the columns by Arrow's parser, or None if any line needs a closer look."""
        body = self.text[sum(len(line) + 1 for line in self.lines[: self.start - 1]) :].rstrip("\n")
        last = body[-_HEAD_CHARACTERS:].rpartition("\n")[2]
        is_plain = (
            self.separator != " "
            and self.usual == len(self.names)
            and self.decimal != ","
            and not any("," in cell for row in self.samples for cell in row)
            and not any(each in body for each in '"#%\0')
        )
        if (
            not is_plain
            or ("/" in body and "//" in body)
            or any(map(_SUMMARY.fullmatch, _split(last, self.separator)))
        ):
            return None
        try:
            found = parsed(body.encode(), self.usual, numeric, textual, separator=self.separator, gaps=GAPS)
        except ValueError:
            return None
        values = np.array([found[position] for position in numeric])
        self._sample_lines = range(self.start, self.start + values.shape[1])
        return None if np.isinf(values).any() or np.isnan(values).all(axis=0).any() else found

    def _is_sample(self, line: int, row: Row) -> bool:
        """Tell a sample from a comment, refusing a row whose cells may be in the wrong columns."""
        width = len(self.names)
        if _is_comment(row):
            rest = _uncommented(row, self.separator)
            if len(rest) >= width and _has_number(rest) and kind_of(rest[0]) != "word":
                raise ValueError(
                    f"line {line} looks like a sample made into a comment, and dropping it would shift time; "
                    "restore it, write NaN in its cells, or delete it"
                )
            return False
        if len(row) == self.usual or len(row) == width:
            fits = _filled(row) <= width <= len(row) and (len(row) == self.usual or _filled(row) == width)
        else:
            # Where the last column is often empty, a cell split in two looks like a trailing separator.
            fits = _filled(row) == width and all(_filled(sample) >= width for sample in self.samples)
        if not fits:
            expected = self.usual if _filled(row) <= width <= min(len(row), self.usual) else width
            raise ValueError(
                f"line {line} has {len(row)} cell(s) where {expected} are expected: "
                f"{self.lines[line - 1][:80]!r}; give the header and every row one cell per column, start "
                f"the line with # if it is no sample, or give separator= if {self.separator!r} is wrong"
            )
        return True

    def _check_gap(self, line: int) -> None:
        """Refuse an empty row that may be a spacer, with no time to say what it is."""
        if self.has_spacers or not self.lines[line - 1].strip():
            raise ValueError(
                f"line {line} is empty: a missing sample or a spacer? Write NaN in each cell, or delete it"
            )


def _rows(lines: Sequence[str], separator: str, start: int = 1) -> Iterator[tuple[int, Row]]:
    """Yield the number of its first line and the cells of each row from line `start` on."""
    source: Iterable[str] = islice(lines, start - 1, None)
    if separator == " ":
        source = (line.replace("\t", " ").strip() for line in source)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    line, remedy = start, "close the quote that opens there, or remove it"
    try:
        for row in reader:
            after = start + reader.line_num
            # A quoted cell may hold line breaks, but a stray quote swallows whole rows.
            if after > line + 1 and any(_swallowed(text, separator, row) for text in lines[line : after - 1]):
                raise ValueError(f"line {line} runs on into the next rows; {remedy}")
            yield line, row
            line = after
    except csv.Error as error:
        raise ValueError(f"line {line} cannot be split into cells ({error}); {remedy}") from error


def _swallowed(text: str, separator: str, row: Row) -> bool:
    cells = _split(text.replace('"', ""), separator)
    return len(cells) >= len(row) and any(kind_of(cell) == "number" for cell in cells[: max(len(row) - 1, 1)])


def _split(text: str, separator: str) -> Row:
    return [cell.strip() for cell in next(_rows([text], separator))[1]]


def _filled(row: Row) -> int:
    """Return the length of a row without its trailing empty cells."""
    length = len(row)
    while length and not row[length - 1].strip():
        length -= 1
    return length


def _is_comment(row: Row) -> bool:
    return bool(row and _COMMENT.match(row[0]))


def _has_number(row: Row) -> bool:
    return not _is_comment(row) and any(kind_of(cell) == "number" for cell in row)


def _usual_length(rows: Sequence[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _uncommented(row: Row, separator: str) -> Row:
    mark = _COMMENT.match(row[0])
    cells = [cell.strip() for cell in (row[0][mark.end() if mark else 0 :], *row[1:])]
    return cells[1:] if mark and separator == " " and not cells[0] else cells


def _separator(lines: Sequence[str], decimal: str | None, mentions: Mentions, only_first: bool) -> str:
    """Return the separator that splits the most lines into cells with a number among them."""
    head = [text for text in lines[:HEAD] if text.strip() and not _COMMENT.match(text)]

    def splits(text: str, separator: str) -> bool:
        row = _split(text, separator) if separator in text.replace("\t", "\t ") else []
        return len(row) > 1 and _has_number(row) and not re.search(r"\d[,;]$", row[0])

    # Commas and spaces come last, because they also occur inside numbers and dates.
    found = {separator: [text for text in head if splits(text, separator)] for separator in "\t;|, "}
    single = sum(kind_of(text.strip(' \t"')) == "number" for text in head)
    most = max(single, *map(len, found.values()))
    unsplit = ";"  # any separator that does not occur reads one column
    best = next((separator for separator, rows in found.items() if 2 * len(rows) > most), unsplit)
    if best != "," or not all(
        kind_of(word) == "number" or ("," not in word and kind_of(word) != "word")
        for text in found[","]
        for word in text.split()
    ):
        return best
    # Every comma may be a decimal comma, as in "1,5" or "1,5 2,25".
    first = found[","][0]
    above = lines[: lines.index(first)]
    if "," in next((text for text in reversed(above) if text.strip()), "") or decimal == ".":
        return ","
    if len(first.split()) > 1:
        return " "
    if decimal == "," or any(mentions(_split(text, unsplit)) for text in above):
        return unsplit
    if only_first:
        raise ValueError(
            f"line {len(above) + 1}: {first!r} may be two cells or one number; "
            "give separator=',' or decimal=','"
        )
    return ","


def _layout(head: dict[int, Row], separator: str, mentions: Mentions) -> tuple[Row, int]:
    """Return the header, empty if there is none, and the line at which the samples start."""
    numbered = [row for row in head.values() if _has_number(row)]
    if not numbered:
        return [], 1
    usual = _usual_length(numbered[len(numbered) // 2 :])
    columns = zip(*(row for row in numbered if len(row) == usual), strict=True)
    kinds = [Counter(map(kind_of, column)) for column in columns]
    measured = [i for i, n in enumerate(kinds) if n["number"] + n["stamp"] >= max(n["word"], 1)]

    def has_words(row: Row) -> bool:
        return any(kind_of(row[i]) == "word" for i in measured if i < len(row))

    # The lines that are not plainly samples, and how many of the wanted names each holds.
    named = {
        line: mentions(_uncommented(row, separator))
        for line, row in head.items()
        if not _has_number(row) or has_words(row) or row == ["", *_counting(len(row) - 1)]
    }
    # Details of the export can look like samples, so the search starts where the wanted names first appear.
    top = max((line for line in named if not _is_comment(head[line])), key=named.__getitem__, default=0)
    top = top if named.get(top) else 0
    end = max(head) + 1
    first = next((line for line in head if line > top and line not in named), end)
    above = [line for line in named if line < first]
    ranks = [(rank, line) for line in above if (rank := _rank(head[line], named[line], separator, usual))]
    if ranks:
        header = max(ranks)[1]  # the nearest to the samples wins a tie
        below = [line for line in head if line > header] + [end]
        under = head.get(below[0], [])
        # Dashes stand for "no unit", unless the file marks its gaps with them.
        dashes = set("".join(under)) == {"-"} and not any("-" in row for row in numbered)
        return _uncommented(head[header], separator), below[1] if dashes or _are_units(under) else below[0]

    # With no header, rows of gaps can come before the first plain sample.
    doubt = "may be a header or a sample; start it with #, give the columns names in words, or correct it"
    for line in reversed(above):
        row = head[line]
        if len(row) == usual and not _is_comment(row) and not _are_units(row):
            if _has_number(row):
                raise ValueError(f"line {line} {doubt}")
            if has_words(row):
                break
            first = line
    if usual > 1 and numbered[0] == _counting(usual) and all("." in c for c in numbered[:2][-1]):
        raise ValueError(f"line {first} {doubt} to 0.0, 1.0, …")
    return [], first


def _counting(count: int) -> Row:
    """Return the header that pandas gives to columns without names."""
    return [str(i) for i in range(count)]


def _rank(row: Row, mentioned: int, separator: str, usual: int) -> tuple[int, ...]:
    """Say how well a row would do as the header: higher is better, and empty is not at all."""
    comment, row = _is_comment(row), _uncommented(row, separator)
    names = [cell for cell in row if cell]
    numbers = [cell for cell in row if kind_of(cell) == "number"]
    # A title fills one cell, or any number of them where spaces separate cells.
    wide = len(row) == usual if comment or separator == " " or usual == 1 else _filled(row) > 1
    if mentioned:
        possible = wide or not comment
    elif comment:
        possible = wide and separator != " " and usual > 1 and not numbers
    else:  # oscilloscopes and pandas number their channels
        filled = any(kind_of(cell) != "gap" for cell in row)
        possible = wide and filled and kind_of(row[0]) in ("word", "gap") and all(map(str.isdecimal, numbers))
    if not possible:
        return ()
    return mentioned, not comment, not _are_units(row), not numbers, len(set(names)) == len(names)


def _are_units(row: Sequence[str]) -> bool:
    """Say whether a row gives units, and so is not a sample with text in it."""
    filled = [cell for cell in row if kind_of(cell) != "gap" and cell != "1"]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in filled)
    return 0 < len(filled) <= 3 * units and all(kind_of(cell) == "word" for cell in filled)
