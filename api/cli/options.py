"""The options that subcommands share. Each family reaches a subcommand as one argument."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from linbayes.cli.figures import check_outputs
from linbayes.cli.shell_terms import flag

if TYPE_CHECKING:
    from linbayes.files import File

type Command = Callable[..., None]

INPUT = click.Path(path_type=Path)  # the readers say what is wrong with a file
OUTPUT = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
ci_prob_option = click.option(
    "--ci-prob",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.89,
    show_default=True,
    help="The probability of the equal-tailed intervals.",
)
tolerance_option = click.option(
    "--tolerance",
    type=float,
    default=0.01,
    show_default=True,
    help="The most error accepted in the integral over the hyperparameters, in posterior sds.",
)


def name_pairs(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str | None]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write your name, = and ours, such as beta=w.")
    return {theirs: ours or None for theirs, ours in (text.split("=", 1) for text in texts)}


def _columns_and_files(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str, Path]]:
    parts = [text.partition("=") for text in texts]
    if not all(column and path for column, _, path in parts):
        raise click.BadParameter(f"write the grouping's column, = and a file: g={option.name}.csv.")
    return [(column, Path(path)) for column, _, path in parts]


def _row_numbers(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> list[int] | None:
    words = [word for text in texts for word in text.replace(",", " ").split() if word != "none"]
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter("write row numbers, such as 2,90, or none.")
    return list(map(int, words)) if texts else None


_PRIORS = {
    "prior": 'On the weights, such as "Isotropic(alpha=HalfNormal(1))".',
    "sigma": 'The noise sd: a number, or such as "HalfNormal(2)".',
    "sigma2": "The same for the noise variance.",
    "group_sd": "The same for the sd of group effects, and of rw(), season() and gp().",
    "length": "The same for the length of gp().",
    "group_corr": 'On the correlations in a term such as (x|g), such as "LKJ(2)".',
}
_COLUMNS = {
    "weights": "Precisions: a row's variance is sigma2 / weight.",
    "counts": "How many times each row is repeated.",
    "se": "Each row's noise sd, where that is known.",
    "sigma_by": "Give each of its levels a noise sd of its own.",
}
_ERRORS = {
    "ar1": "The time, for errors that follow an AR(1).",
    "ar1_by": "With --ar1: what tells the series apart.",
    "unstructured": "The visit, for errors with any covariance among visits.",
    "unstructured_by": "With --unstructured: what tells the subjects apart.",
}
_RELATIONS = {
    "matrix": "The covariance among a grouping's levels: a square table, labelled by level.",
    "neighbours": "Which of its levels are neighbours: two columns.",
    "pedigree": "Its levels' parents: three columns, the individual first.",
}
_FILE: dict[str, dict[str, Any]] = {
    "sep": {"metavar": "CHARACTER", "help": "The separator between cells."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark."},
    "header": {"type": int, "metavar": "ROW", "help": "The row of column names, from 1."},
    "dayfirst": {"default": None, "help": "Whether 03/04/2021 is the 3rd of April."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook."},
    "missing": {"multiple": True, "help": "A spelling of a missing value. May be repeated."},
    "skip": {
        "metavar": "ROWS",
        "multiple": True,
        "callback": _row_numbers,
        "help": "Rows that are not data, such as 2,90; or none.",
    },
    "encoding": {"metavar": "NAME", "help": "The encoding of text, if it is not UTF-8."},
    "row_names": {"default": None, "help": "Whether rows start with a name that has no header."},
}
#: The options that are on, off or left open.
SWITCHES = ("dayfirst", "row_names")


def model_options(command: Command) -> Command:
    """Pass the command `model`: the keywords for `Regression`."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        from linbayes.cli.priors import parse_prior

        texts = {name: options.pop(name) for name in _PRIORS}
        model: dict[str, Any] = {
            n: parse_prior(text, flag(n)) for n, text in texts.items() if text is not None
        }
        model |= {name: options.pop(name) for name in _COLUMNS}
        model["errors"] = _errors(**{name: options.pop(name) for name in _ERRORS})
        model["group_cov"] = _group_cov({name: options.pop(name) for name in _RELATIONS}, options)
        command(model=model, **options)

    for name, text in reversed(_RELATIONS.items()):
        click.option(
            flag(name), metavar="COLUMN=FILE", multiple=True, callback=_columns_and_files, help=text
        )(run)
    for name, text in reversed((_PRIORS | _COLUMNS | _ERRORS).items()):
        click.option(flag(name), metavar="PRIOR" if name in _PRIORS else "COLUMN", help=text)(run)
    return run


def _group_cov(given: dict[str, list[tuple[str, Path]]], options: dict[str, Any]) -> object:
    if not any(given.values()):
        return None
    from linbayes.cli.relations import read_group_cov

    for _, path in itertools.chain(*given.values()):
        check_outputs(path, options.get("plot"), options.get("save"))
    # How one person's files spell things carries over to these, and their layout does not.
    spelling = {name: options[name] for name in ("encoding", "decimal", "missing") if options[name]}
    return read_group_cov(given, _read(options["file"], options), spelling)


def _errors(
    ar1: str | None, ar1_by: str | None, unstructured: str | None, unstructured_by: str | None
) -> object:
    from linbayes.models.noise.autoregression.noise import AR1
    from linbayes.models.noise.unstructured.noise import Unstructured

    if ar1 is None and ar1_by is not None:
        raise click.UsageError("--ar1-by needs --ar1, the column of times.")
    if unstructured is None and unstructured_by is None:
        return None if ar1 is None else AR1(ar1, ar1_by)
    if unstructured is None or unstructured_by is None or ar1 is not None:
        raise click.UsageError("--unstructured and --unstructured-by go together, without --ar1.")
    return Unstructured(unstructured, unstructured_by)


def file_options(command: Command) -> Command:
    """Pass the command its `file` as `read` gives it."""

    @functools.wraps(command)
    def run(file: Path, **options: Any) -> None:
        others = {name: value for name, value in options.items() if name not in _FILE}
        command(file=_read(file, options), **others)

    for name, settings in reversed(_FILE.items()):
        spelling = f"{flag(name)}/{flag(f'no_{name}')}" if name in SWITCHES else flag(name)
        click.option(spelling, **settings)(run)
    return run


def _read(file: Path, options: dict[str, Any]) -> "File":
    from linbayes.files import read

    return read(file, **{name: options[name] for name in _FILE if options[name] is not None})
