"""The figure that --plot asks for."""

from pathlib import Path

from linbayes.storage.atomic import check_target, replacing


def check_outputs(source: Path, figure: Path | None, saved: Path | None = None) -> None:
    """Refuse them now, and not after a long fit."""
    targets = [check_target(path, [source]) for path in (saved, figure) if path]
    if len(set(targets)) < len(targets):
        raise ValueError("--save and --plot name the same file. Give each its own.")
    if figure and figure.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot takes a name that ends in .png, .pdf or .svg, not {figure.name}.")


def save_figure(path: Path, kind: str, *arguments: object, ci_prob: float) -> None:
    """`kind` names a function of `plots`, which is imported only now."""
    import matplotlib

    matplotlib.use("agg")  # no window is wanted, and there may be no display
    from linbayes import plots

    figure = getattr(plots, kind)(*arguments, ci_prob=ci_prob)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
