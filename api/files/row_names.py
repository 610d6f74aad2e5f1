"""A header that is one cell short, because each row starts with its name, as R writes tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from linbayes.files.grid import HEAD_ROWS, Header, Request, filled_length, respell
from linbayes.models.data.text_levels import looks_numeric


def align_header(
    file: str, header: Header, wanted: Sequence[str], skip: Sequence[int], row_names: bool | None
) -> Header:
    """The header with each name above its column, or an error if that is in doubt."""
    number, names = header.row
    if row_names is False or not names[0].strip():
        return header
    named = filled_length(names)
    below = (row for row in header.grid.head(number + HEAD_ROWS) if row[0] > number)
    rows = [cells for n, cells in below if n not in skip and filled_length(cells)]
    longer = [cells for cells in rows if len(cells) > len(names) or filled_length(cells) > named]
    if row_names:
        if rows and not longer:
            raise ValueError(
                f"row_names=True is for a header that is one cell short, but that of {file} is as "
                "long as its rows. Leave the option out, or start the header with an empty cell."
            )
        return replace(header, row=(number, ["", *names[:named]]))

    if 2 * len(longer) <= len(rows):
        return header
    used = [j for j, name in enumerate(respell(names, wanted)) if name in wanted]
    if named - 1 in used and max(map(filled_length, longer)) <= named:
        return header  # with row names, a column that is asked for would be empty
    if _may_name_rows([cells[0].strip() for cells in longer]):
        # A row that does not line up is the surer fault, so it is named first.
        next(header.grid.chunks(header.row, Request(used, (), skip)), None)
        raise ValueError(
            f"The rows of {file} have one cell more than its header, and may start with row "
            f"names, such as {longer[0][0].strip()!r}. Pass row_names=True if they do, or "
            f"row_names=False if that cell belongs to the column {names[0].strip()!r}."
        )
    return header


def _may_name_rows(cells: list[str]) -> bool:
    """Names differ, or mostly count up, as in tables that were stacked. Measurements are none."""
    if not all(cells):
        return False
    cells = [re.sub(r"[.,]0$", "", cell) for cell in cells]
    measured = sum(looks_numeric(cell) and not cell.isdecimal() for cell in cells)
    counted = sum(
        a.isdecimal() and b.isdecimal() and float(b) - float(a) == 1 for a, b in pairwise(cells)
    )
    return 2 * measured < len(cells) and (len(set(cells)) == len(cells) or 2 * counted > len(cells))
