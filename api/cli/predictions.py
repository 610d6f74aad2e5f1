"""A file's rows beside their predictions, as CSV, a batch at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from linbayes.cli.messages import note
from linbayes.files import File
from linbayes.models.data.columns import NUMBERS
from linbayes.models.data.progress import with_progress
from linbayes.models.design.base import Design
from linbayes.results.display import plain
from linbayes.results.posterior import Posterior
from linbayes.results.questions.rows import Groups, offering_no_groups, predicting

#: A spreadsheet computes a cell that starts so, unless it is a number.
_FORMULA = r"^[\s\p{Z}]*[=+\-@＝＋－＠]"
_NUMBER = r"^\s*[+-]?([\d.,' ]*|[\d.,]+[eE][+-]?\d+)\s*$"
#: What a terminal obeys: control characters but tab and newline, and changes of direction.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\x{202a}-\x{202e}\x{2066}-\x{2069}]"


def write_predictions(
    stream: IO[bytes],
    posterior: Posterior,
    file: File,
    *,
    noise: bool,
    groups: Groups,
    weights: str | None,
    se: str | None,
    ci_prob: float,
    original_units: bool,
) -> None:
    design = predicting(posterior.internals.model.design, noise, groups)
    file, given, kinds = design.prepared(file), design.noise.either(weights, se), design.inputs
    if noise and given is None and design.weights_column:
        wanted = [*kinds, design.weights_column]
        given = design.weights_column if design.weights_column in file.names(wanted) else None
    kinds |= {str(given): NUMBERS} if given else {}
    batches = _batches(design, file, kinds)
    n_rows, n_blank, notes = 0, 0, Counter[str]()
    for table, text in with_progress(batches, lambda batch: len(batch[0])):
        found = posterior.predict(
            table, noise=noise, groups=groups, **{design.noise.argument: given}
        )
        summary = found.summary(ci_prob, original_units=original_units)
        if not n_rows:
            header = _header(list(text.columns), list(summary.columns))
            _write(stream, [_as_inert_text(pa.array(header))])
        cells = (_as_inert_text(pa.array(column)) for _, column in text.items())
        numbers = (pa.array(column).cast(pa.string()).to_pylist() for _, column in summary.items())
        _write(stream, zip(*cells, *numbers, strict=True))
        n_rows += len(table)
        n_blank += int(summary.iloc[:, 0].isna().sum())
        notes.update(dict(map(_counted, summary.attrs["notes"])))
    stream.flush()
    if not n_rows:
        raise ValueError(f"{file.path.name} has no rows.")
    if n_blank:
        note(f"No prediction for {n_blank:,} of {n_rows:,} rows, because of a missing value.")
    for said, count in notes.items():
        note(f"{count:,}{said}" if count else said)


def _counted(text: str) -> tuple[str, int]:
    """A note without the count of rows that it starts with, which the batches add up; or 0."""
    found = re.fullmatch(r"([\d,]+)( of the rows .*)", text)
    return (found[2], int(found[1].replace(",", ""))) if found else (text, 0)


def _batches(
    design: Design, file: File, kinds: Mapping[str, str]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    with offering_no_groups(design):
        yield from file.tables_with_text(list(kinds), kinds)


def _header(own: list[str], added: list[str]) -> list[str]:
    taken = {name.strip().casefold() for name in own}
    while taken.intersection(added):
        added = [f"predicted_{name}" for name in added]
    return own + added


def _as_inert_text(cells: pa.Array) -> list[str]:
    """Cells that neither a spreadsheet nor a terminal would act on."""
    live = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER)
    )
    texts: list[str] = cells.to_pylist()
    for i in pc.indices_nonzero(pc.match_substring_regex(cells, _CONTROL)).to_pylist():
        texts[i] = "\n".join(map(plain, texts[i].split("\n")))
    for i in pc.indices_nonzero(live).to_pylist():
        texts[i] = "'" + texts[i]
    return texts


def _write(stream: IO[bytes], rows: Iterable[Sequence[str | None]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    stream.write(text.getvalue().encode())
