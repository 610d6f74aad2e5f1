"""The figure that --plot asks for."""

from pathlib import Path

from linbayes.storage.atomic import replacing


def check_figure(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot takes a name that ends in .png, .pdf or .svg, not {path.name}.")


def save_figure(path: Path, kind: str, *arguments: object, ci_prob: float) -> None:
    """`kind` names a function of `plots`, which is imported only now."""
    import matplotlib

    matplotlib.use("agg")  # no window is wanted, and there may be no display
    from linbayes import plots

    figure = getattr(plots, kind)(*arguments, ci_prob=ci_prob)
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
