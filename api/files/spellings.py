"""How people spell numbers, dates and missing values, on Arrow arrays of text."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "\\N")
#: These, in any letter case, are missing too where a number or a date belongs. In text they count.
MISSING_NUMBER = (*map(str.lower, MISSING), "none", "nat", "n.a.", "-", "--", "–", "—", ".", "?")
BOOLEAN = "(?i:true|false)"
#: Numbers that would lose something as levels: ``007``, a 20-digit ID, ``1E5``, ``10.100.200``.
CODE = r"[-+]?(0\d|\d{19}).*|\d+[eE]\d+|.*[.,]|\d+(\.\d+){2,}|\d+( \d+)+"

SPACERS = " '’\u00a0\u202f"


def _number(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{thousands}{SPACERS}]\d{{3}})+"
    return rf"[-+−]?(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+−]?\d+)?"


#: A number under each decimal mark.
NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
ANY_NUMBER = "|".join(NUMBER.values())
INFINITY = "[-+]?(?i:inf|infinity)"

MONTH = "(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)"
_TIME = r"(T|,? +)\d\d?:\d\d(:\d\d(\.\d+)?)?( ?(?i:[ap]m))?"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.]"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d{4}-(0[1-9]|1[0-2])",
    rf"{_YEAR_LAST}(\d\d)?\d\d",
    rf"([A-Za-z]+,? )?{_DAY}\.?[- /]{MONTH},?[- /](\d\d)?\d\d",
    rf"([A-Za-z]+,? )?{MONTH} ({_DAY},? )?\d{{4}}",
)
DATE = rf"({'|'.join(_DAYS)})({_TIME}({_ZONE})?)?"
ZONED_DATE = rf".*{_TIME}{_ZONE}"
YEAR_LAST = rf"{_YEAR_LAST}.*"
SHORT_YEAR = rf"({_YEAR_LAST}|\d\d?[- /]{MONTH}[- /])\d\d(\D.*)?"
#: A date that can be read in one order only, keyed by whether the day comes first.
DATE_ORDER = {
    True: r"(1[3-9]|2\d|3[01])[-/.](0?\d|1[0-2])[-/.]\d{4}.*",
    False: r"(0?\d|1[0-2])[-/.](1[3-9]|2\d|3[01])[-/.]\d{4}.*",
}


def matches(cells: pa.Array, pattern: str) -> Any:
    """A NumPy mask of the cells that are wholly of the pattern. A null is not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def any_holds(cells: pa.Array, mark: str) -> bool:
    """A search of all the bytes at once is far quicker than one by cell, and mostly settles it."""
    in_bytes = mark.encode() in bytes(cells.buffers()[2] or b"")
    return in_bytes and bool(pc.any(pc.match_substring(cells, mark)).as_py())


def nullify(cells: pa.Array, where: Any) -> Any:
    return pc.if_else(where, pa.scalar(None, cells.type), cells) if pc.any(where).as_py() else cells


def plain_numbers(cells: pa.Array, decimal: str) -> Any:
    """Valid numbers as a program would write them."""
    thousands = "," if decimal == "." else "."
    cells = pc.replace_substring_regex(cells, f"[{thousands}{SPACERS}]", "")
    return pc.replace_substring(pc.replace_substring(cells, decimal, "."), "−", "-")


def parse_dates(cells: pa.Array, dayfirst: bool, zoned: bool) -> Any:
    """Cells of the pattern `DATE` as a pandas Series, with NaT for a day that does not exist."""
    year_last = rf"^({_YEAR_LAST}|\d\d?[- /]{MONTH}[- /])"
    for century, years in (("19", "69|[7-9]\\d"), ("20", "\\d\\d")):
        # Python's expressions, unlike Arrow's, can look ahead and name the groups that matter.
        if matches(cells, SHORT_YEAR).any():
            pattern = rf"(?P<start>{year_last})(?P<year>{years})(?!\d)"
            longer = rf"\g<start>{century}\g<year>"
            series = cells.to_pandas().astype(object).str.replace(pattern, longer, regex=True)
            cells = pa.array(series, pa.string(), from_pandas=True)
    order = r"\3-\2-\1" if dayfirst else r"\3-\1-\2"
    text = pc.replace_substring_regex(cells, rf"^{_YEAR_LAST}(\d{{4}})", order).to_pandas()
    try:
        return pd.to_datetime(text, format="ISO8601", utc=zoned)
    except ValueError:
        # The lenient parser would swap day and month to make sense of 2021-13-01.
        text = text.mask(text.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)", na=False))
        return pd.to_datetime(text, format="mixed", utc=zoned, errors="coerce")
