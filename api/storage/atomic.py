"""Writing a file so that a failure, or a slip in its name, loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

type PathLike = str | os.PathLike[str]


def check_target(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """The file that `path` leads to, if it can be written without harm to the `inputs`."""
    target, name = Path(path).expanduser().resolve(), os.fspath(path)
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {name}: the folder {target.parent} does not exist.")
    if target.exists():
        if not target.is_file():
            raise ValueError(f"Cannot write {name}: it is not a regular file. Give a file's name.")
        if any(os.path.exists(source) and target.samefile(source) for source in inputs):
            raise ValueError(f"{name} is an input, and would be overwritten. Give another name.")
    if not all(os.access(place, os.W_OK) for place in (target, target.parent) if place.exists()):
        raise ValueError(f"Cannot write {name}: it or its folder is read-only.")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """An empty file to write, which takes the place of `path` only once it is whole."""
    target = check_target(path, inputs)
    draft = target.with_name(f".linbayes-{secrets.token_hex(8)}{target.suffix}")
    draft.touch(exist_ok=False)
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
