"""The container of a saved fit: a versioned netCDF-4 file of plain arrays with checksums."""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from linbayes.models.types import Array

FORMAT = b"linbayes"
VERSION = 3

type Variables = Mapping[str, NDArray[np.number]]

#: By name, each with its dimensions.
type Arrays = dict[str, tuple[tuple[str, ...], NDArray[np.number]]]


class Writer:
    """Variables in an open file. Each may be filled in parts, from its first row to its last."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._filled: dict[str, int] = {}

    def write(
        self, name: str, values: NDArray[np.number], dims: tuple[str, ...], length: int = 0
    ) -> None:
        """Append rows to a variable. It has `length` in all, or else just these."""
        values = np.ascontiguousarray(values)
        if not values.size:  # to netCDF, a dimension of size 0 is an unlimited one
            return
        if name not in self._filled:
            for dim, size in zip(dims, (length or len(values), *values.shape[1:]), strict=True):
                if dim not in self._file.dimensions:
                    self._file.dimensions[dim] = size
            self._file.create_variable(name, dims, values.dtype).attrs["crc32"] = 0
        variable, start = self._file[name], self._filled.get(name, 0)
        variable[start : start + len(values)] = values
        variable.attrs["crc32"] = zlib.crc32(values.data, int(variable.attrs["crc32"]))
        self._filled[name] = start + len(values)


@contextmanager
def writing(path: Path) -> Iterator[Writer]:
    import h5netcdf

    # Built in memory, because HDF5 can crash the process when a write fails, as on a full disk.
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = VERSION
        yield Writer(file)
    path.write_bytes(image.getbuffer())


def read(path: Path) -> tuple[int, Variables]:
    """The format version, and every variable, checked against its checksum."""
    import h5py

    if not path.is_file():
        raise ValueError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    foreign = ValueError(f"{path} is not a linbayes model: posterior.save() did not write it.")
    with path.open("rb") as stream:
        if stream.read(4) != b"\x89HDF":
            raise foreign
        with _blaming(path), h5py.File(stream) as file:
            named = file.attrs.get("format") in (FORMAT, FORMAT.decode())
            ours = named and "format_version" in file.attrs
            version = int(np.squeeze(file.attrs["format_version"])) if ours else None
            if version is not None and 1 <= version <= VERSION:
                return version, dict(_variables(file, path.stat().st_size))
    if version is None:
        raise foreign
    raise ValueError(
        f"{path} has format version {version}, and this release reads up to {VERSION}. "
        "Upgrade linbayes to open a file from a newer one."
    )


def checked(
    variables: Variables, name: str, shape: tuple[int, ...], order: Literal["C", "F"] = "C"
) -> Array:
    values = np.empty(shape) if 0 in shape else variables[name]
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"{name} is not an array of finite numbers with shape {shape}")
    return np.asarray(values, dtype=np.float64, order=order)


def damaged(path: Path, why: object) -> ValueError:
    return ValueError(f"{path} is damaged: {str(why).rstrip('.')}. Save the fit again.")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise damaged(path, error) from error


def _variables(file: Any, file_size: int) -> Iterator[tuple[str, NDArray[np.number]]]:
    """HDF5 can link to other files and load filter plug-ins, so only plain data is read."""
    import h5py

    for name in file:
        if not isinstance(file.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{name} is a link")
        variable = file[name]
        if "crc32" not in variable.attrs:  # a dimension
            continue
        contiguous = isinstance(variable, h5py.Dataset) and variable.id.get_offset() is not None
        if not contiguous or variable.dtype.kind not in "fiu" or variable.nbytes > file_size:
            raise ValueError(f"{name} is not a plain array")
        values = variable[...]
        if zlib.crc32(values.data) != int(np.squeeze(variable.attrs["crc32"])):
            raise ValueError(f"{name} does not match its checksum")
        yield name, values
