"""Numbers, strings, dictionaries and sequences, to and from the forms that the native code takes and gives.

Those are an array of numbers, an array of `str` objects, and for a dictionary the pair of its keys and its values.
"""

import numbers
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arguments import Scaling, check_name
from ._arrays import to_array
from ._errors import InputError
from ._images import from_image, is_image, is_image_file
from ._info import Feature, FunctionInfo

Native = NDArray[Any] | tuple[NDArray[Any], NDArray[Any]]


def to_inputs(
    inputs: Mapping[str, Any], features: Mapping[str, Feature], scaling: Scaling | None = None
) -> dict[str, Native]:
    """An optional integer or string that is missing is left out, or masked if it is one row of a column."""
    if type(inputs) is not dict and not isinstance(inputs, Mapping):
        raise TypeError(f"inputs must be a dict of arrays by name, not {type(inputs).__name__}")
    values = {check_name(name): _to_native(name, value, features.get(name), scaling) for name, value in inputs.items()}
    return {name: value for name, value in values.items() if value is not None}


def from_native(value: Native, feature: Feature | None) -> Any:
    """`feature` is None for an inner tensor."""
    if isinstance(value, tuple):
        keys, values = value
        return dict(zip(keys.tolist(), values.tolist() if values.ndim == 1 else values.T, strict=True))
    if feature is None or feature.kind == "array" or (feature.kind == "scalar" and value.ndim > 0):
        return value
    return value.tolist()


def is_data_frame(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def columns_of(frame: Any, function: FunctionInfo) -> dict[str, Any]:
    """The columns of a DataFrame that the inputs name."""
    if not function.takes_rows:
        raise InputError("this model takes one row at a time, so pass a dict for each row and not a DataFrame")
    columns = {}
    for name, feature in function.inputs.items():
        if name not in frame.columns:
            if feature.default_value is None:
                raise InputError(f"the DataFrame has no column {name!r}; its columns are {_listed(frame.columns)}")
        elif (column := frame[name]).ndim > 1:
            raise InputError(f"the DataFrame has {column.shape[1]} columns named {name!r}")
        elif feature.kind == "array":
            cells = to_array(column.tolist(), "input", name)
            columns[name] = cells[:, None] if cells.ndim == 1 and feature.shape == (1,) else cells
        else:
            columns[name] = column
    return columns


def _to_native(name: str, value: Any, feature: Feature | None, scaling: Scaling | None) -> Native | None:
    if feature is None:
        # An input's name that is wrong matters more than its value. The runtime refuses it, and lists the right ones.
        return np.empty(0) if isinstance(value, str | Mapping) else to_array(value, "input", name)
    if feature.kind == "array":
        if feature.color and (is_image(value) or is_image_file(value)):
            return from_image(value, feature, scaling)
        array = to_array(value, "input", name)
        return from_image(array, feature, scaling) if feature.color and array.ndim in (2, 3) else array
    if feature.kind == "dictionary":
        return _to_dictionary(name, value, feature)
    if feature.kind == "sequence" and (isinstance(value, str | bytes) or not isinstance(value, Iterable)):
        raise InputError(f"input '{name}' is of type {type(value).__name__}; the model takes a list")
    if feature.kind == "scalar" and feature.dtype in ("string", "int64"):
        return _to_strings_or_integers(name, value, feature)
    return _to_strings(name, value) if feature.dtype == "string" else _to_numbers(name, value, feature.dtype)


def _to_strings_or_integers(name: str, value: Any, feature: Feature) -> NDArray[Any] | None:
    is_text = feature.dtype == "string"
    cells = _as_cells(value)
    gaps = _find_gaps(cells)
    if not gaps.any():
        return _to_strings(name, cells) if is_text else _to_numbers(name, cells if gaps.ndim else value, "int64")
    if feature.default_value is None or gaps.ndim > 1:
        place = f" in row {np.argwhere(gaps)[0, 0]}" if gaps.ndim else ""
        raise InputError(
            f"input '{name}' is missing{place}, and the model needs {'a string' if is_text else 'an integer'}"
        )
    if gaps.ndim == 0:
        return None
    filled = np.array(cells, dtype=object)
    filled[gaps] = "" if is_text else 0
    column = (filled if is_text else _to_numbers(name, filled, "int64")).view(np.ma.MaskedArray)
    column.mask = gaps
    return column


def _as_cells(value: Any) -> Any:
    """NumPy would otherwise find one type for all the cells, and round large integers to floats on the way."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(getattr(value, "dtype", None), np.dtype):
        return np.asarray(value)
    if isinstance(value, list | tuple | str | float) or _is_missing(value):
        return np.fromiter(value, object, len(value)) if isinstance(value, list | tuple) else np.array(value, object)
    return np.asarray(value.astype(object)) if hasattr(value, "isna") and hasattr(value, "astype") else value


def _find_gaps(cells: Any) -> NDArray[np.bool_]:
    if not isinstance(cells, np.ndarray):
        return np.array(False)
    gaps: NDArray[np.bool_] = np.broadcast_to(getattr(cells, "mask", False), cells.shape)
    if cells.dtype.kind == "f":
        return np.asarray(gaps | np.isnan(np.asarray(cells)))
    if cells.dtype != object or set(map(type, cells.flat)) <= {str, int}:
        return gaps
    found = [_is_missing(cell) or (isinstance(cell, float | np.floating) and cell != cell) for cell in cells.flat]
    return np.asarray(gaps | np.reshape(found, cells.shape))


def _to_strings(name: str, value: Any) -> NDArray[Any]:
    """The native code checks each element, which is quicker."""
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise InputError(f"input '{name}' has masked elements; fill them first")
    return np.asarray(value, dtype=object)


def _to_numbers(name: str, value: Any, dtype: str) -> NDArray[Any]:
    if isinstance(value, str | bytes):
        raise InputError(f"input '{name}' is the string {value!r}; the model takes a number")
    if dtype == "fp64" and not isinstance(value, int | float):
        value = _with_nan_for_missing(value)
    if dtype == "int64":
        value = _with_all_digits(name, value)
    return to_array(value, "input", name)


def _with_all_digits(name: str, value: Any) -> Any:
    cells = _as_cells(value)
    if not isinstance(cells, np.ndarray) or cells.dtype != object or cells.ndim != 1:
        return value
    listed = cells.tolist()
    if set(map(type, listed)) - {int}:
        if not all(isinstance(cell, numbers.Real) for cell in listed):
            return listed
        for cell in listed:
            if not isinstance(cell, numbers.Integral) and not float(cell).is_integer():
                raise InputError(f"input '{name}' holds {cell}, which int64 cannot hold")
        listed = [int(cell) for cell in listed]
    try:
        return np.array(listed, np.int64)
    except OverflowError:
        raise InputError(f"input '{name}' holds {max(listed, key=abs)}, which int64 cannot hold") from None


def _with_nan_for_missing(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        return np.where(value.mask, np.nan, value.data) if value.dtype.kind in "biuf" else value
    if _is_missing(value):
        return np.nan
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        return value  # to_array takes it or says why not.
    if array.dtype != object or array.ndim != 1:
        return array
    return [np.nan if _is_missing(cell) else cell for cell in array]


def _is_missing(value: object) -> bool:
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def _to_dictionary(name: str, value: Any, feature: Feature) -> Native:
    if not isinstance(value, Mapping):
        raise InputError(f"input '{name}' is of type {type(value).__name__}; the model takes a dict")
    wants_strings = feature.key_dtype == "string"
    for key in value:
        if not isinstance(key, (str | bytes) if wants_strings else numbers.Integral):
            wanted = "strings" if wants_strings else "integers"
            raise InputError(f"input '{name}' has the key {key!r}; the model takes keys that are {wanted}")
    try:
        keys = np.array(list(value), dtype=object if wants_strings else np.int64)
    except OverflowError:
        raise InputError(f"input '{name}' has a key that int64 cannot hold") from None
    values = _to_numbers(name, list(value.values()), "fp64")
    return keys, np.ascontiguousarray(values.T)


def _listed(names: Any, most: int = 20) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")
