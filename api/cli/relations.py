"""The options that stand for `group_cov`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from linbayes.cli.messages import note
from linbayes.files import File, read
from linbayes.files.relations import RelationsFile
from linbayes.models.data.columns import TEXT
from linbayes.models.related.matrix import Matrix
from linbayes.models.related.neighbours import Neighbours
from linbayes.models.related.pedigree import Pedigree
from linbayes.models.related.relations import Relations

#: Each option that takes columns of labels, with what reads them and how many they are.
_TABLES: dict[str, tuple[type[Neighbours | Pedigree], int]] = {
    "neighbours": (Neighbours, 2),
    "pedigree": (Pedigree, 3),
}


def read_group_cov(
    given: Mapping[str, Sequence[tuple[str, Path]]], data: File, spelling: Mapping[str, Any]
) -> dict[str, Relations]:
    """From each option's columns and files. `spelling` holds options for `RelationsFile`."""
    found: dict[str, Relations] = {}
    for option, pairs in given.items():
        for column, path in pairs:
            if column in found:
                raise ValueError(f"{column} is given two files of relations. Drop one.")
            file = RelationsFile(read(path).path, **spelling)
            found[column] = _relations(option, file, data, column)
    return found


def _relations(option: str, file: RelationsFile, data: File, column: str) -> Relations:
    if option not in _TABLES:
        return _from_table(Matrix, file.matrix(), file)
    kind, width = _TABLES[option]
    parts = data.tables([column], {column: TEXT})
    levels = {each for part in parts for each in part[column].dropna().unique()}
    table, header = file.table(width, levels)
    found = _from_table(kind, table, file)
    below = "" if header is None else f", below the header in row {header}"
    note(f"{file.path.name} is read as {found!r}{below}.")
    return found


def _from_table(kind: Callable[[Any], Relations], table: Any, file: RelationsFile) -> Relations:
    try:
        return kind(table)
    except ValueError as error:
        raise ValueError(f"{file.path.name}: {error}") from None
