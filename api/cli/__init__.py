"""The `linbayes` command. Each subcommand imports what it needs, so that --help is instant."""

from contextlib import nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from linbayes.cli.figures import check_outputs, save_figure
from linbayes.cli.messages import VERDICT_STATUS, Commands, note
from linbayes.cli.options import (
    INPUT,
    OUTPUT,
    ci_prob_option,
    file_options,
    json_option,
    model_options,
    name_pairs,
    tolerance_option,
)
from linbayes.storage.atomic import replacing

if TYPE_CHECKING:
    from linbayes.files import File


@click.group("linbayes", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="linbayes")
def main() -> None:
    """Bayesian linear regression with an exact posterior.

    FILE is a table, such as CSV, Parquet or Excel, and FORMULA is such as "y ~ x + g + (1|site)".
    Results go to standard output, and notes to standard error.
    """


@main.command()
@click.argument("file", type=INPUT)
@click.argument("formula")
@click.option("--save", type=OUTPUT, help="Write the fit here, for predict or lb.load.")
@click.option("--save-rows", is_flag=True, help="With --save: keep the rows too, to fill gaps.")
@click.option("--plot", type=OUTPUT, help="Draw the coefficients here, as .png, .pdf or .svg.")
@click.option(
    "--var-name", "var_names", metavar="NAME", multiple=True,
    help="Show only this variable, term or grouping, such as tau or '1|g'. May be repeated.",
)  # fmt: skip
@ci_prob_option
@tolerance_option
@json_option
@model_options
@file_options
def fit(
    file: "File",
    formula: str,
    save: Path | None,
    save_rows: bool,
    plot: Path | None,
    var_names: tuple[str, ...],
    ci_prob: float,
    tolerance: float,
    as_json: bool,
    model: dict[str, Any],
) -> None:
    """Print the exact posterior's summary."""
    from linbayes.cli import results as cli_results
    from linbayes.regression import Regression

    if save_rows and not save:
        raise click.UsageError("--save-rows needs --save, the file to write.")
    check_outputs(file.path, plot, save)
    posterior = Regression(formula, file, **model).exact(tolerance=tolerance)
    result = cli_results.of_fit(posterior, var_names or None, ci_prob, as_json)
    if save:
        posterior.save(save, rows=save_rows)
    if plot:
        save_figure(plot, "coefficients", posterior, var_names or None, ci_prob=ci_prob)
    click.echo(result)


@main.command()
@click.argument("file", type=INPUT)
@click.argument("formula")
@click.argument("columns", metavar="[COLUMN]...", nargs=-1)
@click.option("--by", metavar="COLUMN", multiple=True, help="Within each level. May be repeated.")
@click.option(
    "--at", metavar="COLUMN=VALUE", multiple=True,
    help="Hold a column at a value. Repeat it for several columns or values.",
)  # fmt: skip
@click.option("--slope", metavar="COLUMN", help="Give the slopes along this column, not the means.")
@click.option("--pairs", "paired", is_flag=True, help="Give the differences between the levels.")
@click.option("--plot", type=OUTPUT, help="Draw the table here, as .png, .pdf or .svg.")
@ci_prob_option
@tolerance_option
@json_option
@model_options
@file_options
def means(
    file: "File",
    formula: str,
    columns: tuple[str, ...],
    by: tuple[str, ...],
    at: tuple[str, ...],
    slope: str | None,
    paired: bool,
    plot: Path | None,
    ci_prob: float,
    tolerance: float,
    as_json: bool,
    model: dict[str, Any],
) -> None:
    """Print the marginal mean at each level of the COLUMNs."""
    from linbayes.cli import results as cli_results
    from linbayes.cli.held_values import read_held
    from linbayes.regression import Regression

    check_outputs(file.path, plot)
    regression = Regression(formula, file, **model)
    held = read_held(at, regression.internals.model.design)
    posterior = regression.exact(tolerance=tolerance)
    if slope is None:
        found = posterior.means(columns, by=by, at=held)
    else:
        found = posterior.slopes(slope, by=[*columns, *by], at=held)
    table = found.pairs() if paired else found
    notes = [*regression.internals.model.notes, *found.internals.notes]
    result = cli_results.of_means(table, notes, ci_prob, as_json)
    if plot:
        save_figure(plot, "means", table, ci_prob=ci_prob)
    click.echo(result)


@main.command()
@click.argument("model", type=INPUT)
@click.argument("file", type=INPUT)
@click.option("-o", "--output", type=OUTPUT, help="Write the CSV here, not to standard output.")
@click.option("--no-noise", is_flag=True, help="Predict each row's mean, not a new observation.")
@click.option("--no-groups", is_flag=True, help="Predict for the population, with no group effect.")
@click.option("--new-groups", is_flag=True, help="Predict each row in a group that is yet unseen.")
@click.option(
    "--original-units", is_flag=True,
    help="For a response such as log(y), give the median and the interval of y itself.",
)  # fmt: skip
@click.option(
    "--weights", metavar="COLUMN", help="The new rows' precisions; by default the fit's column."
)
@click.option("--se", metavar="COLUMN", help="The same for their noise sds, after a fit with --se.")
@ci_prob_option
@file_options
def predict(
    model: Path,
    file: "File",
    output: Path | None,
    no_noise: bool,
    no_groups: bool,
    new_groups: bool,
    original_units: bool,
    weights: str | None,
    se: str | None,
    ci_prob: float,
) -> None:
    """Write the rows as CSV, with predictions and intervals.

    MODEL is a file from fit --save, or from posterior.save().
    """
    from linbayes.cli.predictions import write_predictions
    from linbayes.files.formats import is_plain_text
    from linbayes.regression import load

    if no_groups and new_groups:
        raise click.UsageError("Give --no-groups or --new-groups, but not both.")
    groups = "new" if new_groups else not no_groups

    def write(stream: IO[bytes]) -> None:
        write_predictions(
            stream, load(model), file, noise=not no_noise, groups=groups, weights=weights, se=se,
            ci_prob=ci_prob, original_units=original_units,
        )  # fmt: skip

    if output is None:
        write(click.open_file("-", "wb"))
        return
    with replacing(output, [model, file.path]) as draft:
        if output.suffix.lower() == ".tsv" or not is_plain_text(output):
            raise ValueError(
                f"predict writes CSV, so name the output {output.name.partition('.')[0]}.csv."
            )
        with draft.open("wb") as stream:
            write(stream)


@main.command()
@click.argument("file", type=INPUT)
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@click.option("--no-loo", is_flag=True, help="Skip leave-one-out, which is slow on many rows.")
@tolerance_option
@json_option
@model_options
@file_options
def compare(
    file: "File",
    formulas: tuple[str, ...],
    no_loo: bool,
    tolerance: float,
    as_json: bool,
    model: dict[str, Any],
) -> None:
    """Rank formulas by evidence and by exact leave-one-out."""
    from linbayes import comparison
    from linbayes.cli import results as cli_results
    from linbayes.cli.shared_options import options_by_formula
    from linbayes.regression import Regression

    models = {
        formula: Regression(formula, file, **own)
        for formula, own in options_by_formula(formulas, model).items()
    }
    table = comparison.compare(comparison.posteriors_of(models, tolerance), loo=not no_loo)
    click.echo(cli_results.of_comparison(table, as_json))


@main.command()
@click.argument("file", type=INPUT)
@click.argument("formula")
@click.option("--draws", type=INPUT, help="A netCDF file of draws to judge, from any sampler.")
@click.option(
    "--name", "names", metavar="YOURS=OURS", multiple=True, callback=name_pairs,
    help="What a variable in --draws stands for, such as beta=w; lp= ignores lp. May be repeated.",
)  # fmt: skip
@click.option("--samples", type=click.IntRange(1), help="Draws for each chain.  [default: 1000]")
@click.option("--chains", type=click.IntRange(1), help="Chains to run.  [default: 4]")
@click.option("--seed", type=click.IntRange(0), help="The sampler's seed.")
@click.option(
    "--level", type=float, default=0.01, show_default=True,
    help="The most often that a correct sampler fails.",
)  # fmt: skip
@tolerance_option
@json_option
@model_options
@file_options
def validate(
    file: "File",
    formula: str,
    draws: Path | None,
    names: dict[str, str | None],
    samples: int | None,
    chains: int | None,
    seed: int | None,
    level: float,
    tolerance: float,
    as_json: bool,
    model: dict[str, Any],
) -> None:
    """Sample, or read draws, and judge them by the exact posterior, or else by a move.

    The exit status is 0 for pass or consistent, 1 for fail, 2 for bad input and 3 for inconclusive.
    """
    from linbayes.analytic.choice import TOLERANCE, has_exact_posterior
    from linbayes.checking import budget
    from linbayes.checking import validate as validation
    from linbayes.checking.criteria import Criteria
    from linbayes.cli import results as cli_results
    from linbayes.regression import Regression

    given = {"draws": samples, "chains": chains, "seed": seed}
    sampling: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if draws and sampling:
        raise ValueError("With --draws nothing is sampled. Drop --samples, --chains and --seed.")
    if names and not draws:
        raise ValueError("--name is for the variables of --draws, which was not given.")
    criteria = Criteria.read(level, None, None, None)

    regression = Regression(formula, file, **model)
    # Before the sampling, which a bad prior or tolerance would waste.
    problem, exact = regression.internals.model.problem, None
    if has_exact_posterior(problem):
        usual = budget.within(budget.regression_nodes(problem))
        with usual if tolerance >= TOLERANCE else nullcontext():
            exact = regression.exact(tolerance=tolerance)
    if not draws:
        note("Sampling. The first run on a machine also compiles the sampler.")
    found = draws or regression.sample(**sampling)
    report = validation.against_regression(
        found, exact or regression, criteria, names or None, integrate=False
    )
    click.echo(cli_results.of_report(report, regression, as_json))
    click.get_current_context().exit(VERDICT_STATUS[report.verdict])
