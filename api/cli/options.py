"""The options that subcommands share. Each family reaches a subcommand as one argument."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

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
    "group_sd": "The same for the sd of group effects.",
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


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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
        command(model=model, **options)

    for name, text in reversed((_PRIORS | _COLUMNS | _ERRORS).items()):
        click.option(flag(name), metavar="PRIOR" if name in _PRIORS else "COLUMN", help=text)(run)
    return run


def _errors(
    ar1: str | None, ar1_by: str | None, unstructured: str | None, unstructured_by: str | None
) -> object:
    from linbayes.models.priors.autoregression.noise import AR1
    from linbayes.models.priors.unstructured.noise import Unstructured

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
        from linbayes.files import read

        given = {name: value for name in _FILE if (value := options.pop(name)) is not None}
        command(file=read(file, **given), **options)

    for name, settings in reversed(_FILE.items()):
        spelling = f"{flag(name)}/{flag(f'no_{name}')}" if name in SWITCHES else flag(name)
        click.option(spelling, **settings)(run)
    return run
