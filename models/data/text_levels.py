"""Text that would make false levels: quantities, a spreadsheet's errors, one name spelt twice."""

import calendar
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

#: In any language, as ``#DIV/0!`` and ``#WERT!`` are. Both Python and Arrow read this pattern.
SPREADSHEET_ERROR = r"#[^\s\d]\S*[!?]|#GETTING_DATA|Err:\d{3}"

#: Labels repeat. Text with digits is no label if this many values fill this share of the rows.
_MANY_VALUES, _MOST_ROWS = 12, 0.75

_CURRENCIES = {chr(code) for code in range(0x2100) if unicodedata.category(chr(code)) == "Sc"}
_SIGNS = " %()-−" + "".join(_CURRENCIES)
_NO_MARKS = str.maketrans("", "", ".,' \u00a0\u202f")
_NUMBER = r"\d+(?:[.,]\d+)*"
_RANK_OR_BAND = re.compile(
    r"\d+(st|nd|rd|th)\b\D*"
    r"|[<>≤≥].*|.*\d ?\+\D*"
    r"|[(\[].+, ?.+[)\]]"
    rf"|(?!\d{{4}}-\d\d$|\d\d-\d{{4}}$)\W?{_NUMBER}[^\d-]*(-|–| to ) ?\W?{_NUMBER}\D*"
)
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")
_MONTHS = {name.lower() for name in (*calendar.month_name, *calendar.month_abbr) if name}


def looks_numeric(value: object) -> bool:
    """Whether a person would take the value for a number, as in ``'1,250.5'`` or ``'12 %'``."""
    if not isinstance(value, str):
        return isinstance(value, Real | Decimal)
    digits = value.strip(_SIGNS).translate(_NO_MARKS)
    try:
        return bool(np.isfinite(float(digits))) and "_" not in digits
    except ValueError:
        return False


def disguised_quantities(levels: Collection[Any], n_rows: int) -> tuple[str, list[Any]] | None:
    """What at least half of the levels are, if not labels, and those levels."""
    texts = {
        level: text
        for level in levels
        if re.search(r"\d", text := unicodedata.normalize("NFKC", str(level)).strip())
    }
    shapes = Counter(map(_shape, texts.values()))
    dates = [level for level, text in texts.items() if _is_date(text)]
    amounts = [level for level, text in texts.items() if _is_amount(text, shapes)]
    half = len(levels) / 2
    if len(dates) >= half:
        return "dates", dates
    if len({*amounts, *dates}) >= half:
        return "numbers", amounts
    if len(texts) >= max(_MANY_VALUES, _MOST_ROWS * n_rows):
        return "numbers", list(texts)
    return None


def _shape(text: str) -> str:
    return re.sub(_NUMBER, "0", text)


def _is_date(text: str) -> bool:
    """A number beside a month's name or a year, or three numbers in a row."""
    if looks_numeric(text) and text.count(".") < 2:
        return False
    if _MONTHS.intersection(re.findall(r"[^\W\d]+", text.lower())):
        return True
    if _RANK_OR_BAND.fullmatch(text):
        return False
    numbers = re.findall(r"\d+", text)
    if re.match(r"\d\d?([-/.])\d\d?\1\d\d\b", text):
        return True
    # 2001.5 mg has no year.
    return len(numbers) > 1 and bool(
        _YEAR.search(re.sub(r"(?<![\d.])\d+[.,]\d+(?![\d.])", "", text))
    )


def _is_amount(text: str, shapes: Counter[str]) -> bool:
    """A number with signs or a unit. In a label it ranks, bounds a band, or follows a name."""
    if looks_numeric(text):
        return True
    if _RANK_OR_BAND.fullmatch(text) or text.startswith("#"):
        return False
    if not _CURRENCIES.isdisjoint(text) or re.search(r"(^|\s)\W*\d+[.,:]\d", text):
        return True
    if re.fullmatch(r"\d+[^\W\d]", text):  # 5g and 10g, but not 1A and 1B
        return len(shapes) == 1 and shapes[_shape(text)] > 1
    # A unit recurs, unlike the words of "1 low" and "2 high".
    return bool(re.match(r"[-+−~≈.]? ?\d", text)) and shapes[_shape(text)] > 1


def refuse_spreadsheet_errors(name: str, known: Sequence[object], found: Iterable[Any]) -> None:
    for level in found:
        suspect = isinstance(level, str) and level.startswith(("#", "Err:"))
        if suspect and re.fullmatch(SPREADSHEET_ERROR, level) and level not in known:
            raise ValueError(
                f"{name} holds {level!r}, which is a spreadsheet's error. Correct it, or make it "
                "a missing value."
            )


def respellings(known: Sequence[object], found: Iterable[object]) -> Iterator[tuple[str, str]]:
    """Each level of `found` that is not known, after another level that reads the same."""
    old = [level for level in known if isinstance(level, str)]
    seen = set(old)
    if not (new := [level for level in found if isinstance(level, str) and level not in seen]):
        return
    forms = _bare(old + new)
    if len(set(forms)) == len(forms):
        return
    first = dict(zip(forms, old, strict=False))
    for bare, level in zip(forms[len(old) :], new, strict=True):
        if (twin := first.setdefault(bare, level)) != level:
            yield twin, level


def refuse_respelling(name: str, known: Sequence[object], found: Iterable[object]) -> None:
    if twins := next(respellings(known, found), None):
        raise ValueError(
            f"{name} has both {twins[0]!r} and {twins[1]!r}, which look like one level spelt "
            f"twice. Correct the spelling, or fit with C({name}) if they do differ."
        )


_INVISIBLE = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u2060\ufeff]")
_BREAK = re.compile(r"[-_.,;](?:(?<=[.,;])(?!\d)|(?<=[^\W\d].)(?=[^\W\d]))|[^\S ]")


def _bare(texts: list[str]) -> list[str]:
    """The texts without letter case, width, accents, spacing, stops, or hyphens between words."""
    # As one text, since a grouping may have a million levels.
    whole = "\0".join([text.replace("\0", "") for text in texts])
    if not whole.isascii():
        whole = _INVISIBLE.sub("", unicodedata.normalize("NFKD", whole))
        whole = re.sub("[‐-―−]", "-", whole).replace("’", "'")
    whole = re.sub("  +", " ", _BREAK.sub(" ", whole.casefold()))
    return whole.replace(" \0", "\0").replace("\0 ", "\0").strip(" ").split("\0")
