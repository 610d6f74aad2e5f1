"""Numbers that carry a currency or a unit, such as ``($3.20)`` and ``6.1 mg``, in Arrow arrays."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from linbayes.files.spellings import ANY_NUMBER, MONTH, SPACERS, matches, nullify

#: Any other word before a number makes a label, as in ``Lot 3``.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|Rs\.?|Fr\.|kr\.?|zł|Kč"
    r"|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|ZAR|SEK|NOK|DKK|PLN|CZK|KRW|SGD|HKD"
)
#: Digits are allowed only where they cannot go on with the number, as they do in ``1h30``.
_SYMBOL = r"[\pL\p{Sc}°℃℉]+(?:[²³]|\^-?\d)?|\pL*m[23]"
_UNIT = rf"(?:/|(?:sq|cu|fl|deg)\.? )?(?:{_SYMBOL})(?:[/·]\d*(?:{_SYMBOL}))*\.?"
_SPACE = r"\p{Zs}*"
_DIGITS = rf"(?P<digits>\d(?:[\d.,{SPACERS}]*\d)?(?:[eE][-+]?\d+)?)"
#: An amount with 0 in place of its digits.
_SHAPE = (
    rf"^(?P<opening>[-+−(]?){_SPACE}(?P<prefix>{_CURRENCY})?{_SPACE}(?P<sign>[-+−(]?){_SPACE}"
    r"(?:(?P<mark>[.,]?)0|(?P<dash>-))"
    rf"(?P<closing>\)?){_SPACE}(?P<suffix>{_UNIT})?(?P<end>\)?)$"
)

_NO_MEASUREMENTS = (
    r"\d+(?i:st|nd|rd|th)",  # ranks
    r"\d+[^\PLgmlLh]",  # labels: 1A, 4G and 1990s, but not 5g
    rf".*\d{_SPACE}({MONTH}|(?i:[ap]\.?m\.?))",  # days and times
    # Whether 12 percent is 12 or 0.12, and $5M is 5 or 5,000,000, is for the user to say.
    rf".*\d({_SPACE}(?i:percent|pct|thousand|[mb]illions?|[mb]n|mio\.?)|[kKMB])\)?",
    rf".*({_CURRENCY}).*\d{_SPACE}\pL\)?",
)


def split(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's number with its sign, and its unit. Both are null where it is no amount."""
    # The pattern of a shape is slow, and a column has few shapes.
    shapes = pc.replace_substring_regex(cells, _DIGITS, "0", max_replacements=1).dictionary_encode()
    starts, units = (each.take(shapes.indices) for each in _read_shapes(shapes.dictionary))
    digits = pc.struct_field(pc.extract_regex(cells, _DIGITS), "digits").fill_null("0")
    numbers = pc.binary_join_element_wise(starts, digits, "")
    is_amount = matches(numbers, ANY_NUMBER) & np.asarray(units.is_valid())
    return pc.if_else(is_amount, numbers, None), pc.if_else(is_amount, units, None)


def unit_of(cell: str) -> str | None:
    if re.fullmatch(ANY_NUMBER, cell):  # which spares a plain file the costly pattern
        return None
    unit: str | None = split(pa.array([cell]))[1][0].as_py()
    return unit


def count_measurements(distinct: pa.Array) -> int:
    """How many cells are amounts. A unit recurs, unlike the words of "1 low" and "2 high"."""
    units = split(distinct)[1]
    doubtful = matches(distinct, "|".join(_NO_MEASUREMENTS))
    # One cell such as 12.5s shows that the 12s beside it is no label.
    sure = set(units.filter(~doubtful).drop_null().to_pylist())
    counts = Counter(units.to_pylist())
    return sum(counts[unit] for unit in sure if counts[unit] > 1 or len(distinct) == 1)


def _read_shapes(shapes: pa.Array) -> tuple[pa.Array, pa.Array]:
    """What stands before the digits in the plain number, and the unit."""
    found = pc.extract_regex(shapes, _SHAPE)
    part = {field.name: pc.struct_field(found, field.name) for field in found.type}
    join = pc.binary_join_element_wise
    units = pc.utf8_trim_whitespace(join(part["prefix"], part["suffix"], " "))
    signs = join(part["opening"], part["sign"], part["closing"], part["end"], "")
    # In accounts a loss stands in brackets, and a dash beside the currency is zero.
    is_money = matches(units, rf"({_CURRENCY})( ?/.*)?")
    is_zero = matches(shapes, r"\D*") & is_money
    signs = pc.if_else(is_money & matches(signs, r"\(\)"), "-", signs)
    units = nullify(units, matches(part["dash"], "-") & ~is_zero)
    # The micro sign and the letter mu look alike, and are one.
    alike = [unicodedata.normalize("NFKC", unit) if unit else None for unit in units.to_pylist()]
    return join(signs, part["mark"], ""), pa.array(alike, pa.string())
