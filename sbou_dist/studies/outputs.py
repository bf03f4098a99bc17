"""Conversion of the results of user functions to outputs, and measurement of their CPU time."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sbou_dist.cube.components import TIMING_METRIC
from sbou_dist.cube.schema import find_name_conflict
from sbou_dist.engine.study import Output

MAX_OUTPUTS = 200
MAX_TEXT_LENGTH = 1000
_MAX_WARMUP_SECONDS = 30.0


def convert_to_array(value: Any) -> np.ndarray | None:
    """Return a float64 copy of a real number or array, or None for any other value."""
    with suppress(TypeError, ValueError):
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(float), np.nan)
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or (array.dtype == object and not isinstance(value, Mapping)):
            return array.astype(float)
    return None


class OutputParser:
    """Validates the dicts that user functions return. Only the `arrays` are stored as arrays."""

    def __init__(
        self, arrays: Collection[str], reserved_names: Collection[str], timing: bool
    ) -> None:
        self._arrays = set(arrays)
        self._reserved_names = [*reserved_names, *([TIMING_METRIC] if timing else [])]
        self._names: set[str] = set()

    def parse_outputs(
        self,
        label: str,
        result: Any,
        outputs: dict[str, Output],
        ignore_objects: bool = False,
        ignore_arrays: bool = True,
    ) -> None:
        """Add the `result` of the function `label` to `outputs`, or raise an error that names it.

        `ignore_arrays` drops the arrays that are not stored, and `ignore_objects` any other value.
        """
        if type(result) is not dict and not isinstance(result, Mapping):
            raise TypeError(
                f'{label} must return a dict of numbers, such as {{"error": 0.1}}, '
                f"but returned {result!r:.60}"
            )
        for name, value in result.items():
            if type(value) is not float or name in self._arrays:
                value = self._convert_value(label, name, value, ignore_objects, ignore_arrays)
                if value is None:
                    continue
            if name not in self._names:
                self._register_name(label, name)
            if name in outputs:
                raise ValueError(f"{label} returns {name}, which the result already has: rename it")
            outputs[name] = value

    def _convert_value(
        self, label: str, name: Any, value: Any, ignore_objects: bool, ignore_arrays: bool
    ) -> Output | None:
        if name in self._arrays:
            if value is None:
                return None
            if (array := convert_to_array(value)) is None:
                raise TypeError(
                    f"{name} is in `arrays`, so {label} must return a rectangular array of real "
                    f"numbers for it, but returned {value!r:.60}"
                )
            return np.atleast_1d(array)
        if isinstance(value, int | float | np.integer | np.floating | np.bool_):
            return float(value)
        if isinstance(value, str):
            if len(value) > MAX_TEXT_LENGTH:
                raise ValueError(
                    f"the text {name} of {label} has {len(value):,} characters; the limit is "
                    f"{MAX_TEXT_LENGTH:,}"
                )
            return value.encode(errors="replace").decode()  # a plain, valid str
        array = convert_to_array(value)
        if array is not None and not array.ndim:
            return float(array)
        if ignore_objects or (array is not None and ignore_arrays):
            return None
        remedy = "" if array is None else f'. To store the array, set arrays = ["{name}"]'
        raise TypeError(
            f"the metric {name} of {label} must be one real number or a text, but is "
            f"{' '.join(repr(value).split()):.60}{remedy}"
        )

    def _register_name(self, label: str, name: Any) -> None:
        if conflict := find_name_conflict(name, [*self._reserved_names, *self._names]):
            raise ValueError(f"{label} returns a metric whose name {name!r} {conflict}: rename it")
        if len(self._names) >= MAX_OUTPUTS:
            raise ValueError(f"{label} returns more than {MAX_OUTPUTS} different metrics")
        self._names.add(name)


class CallTimer:
    """Measures the CPU time of calls, if `is_enabled`."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        self._warm_keys: set[Hashable] = set()

    def time_call[T](
        self, key: Hashable, prepare: Callable[[], Callable[[], T]]
    ) -> tuple[T, float | None]:
        """Return the result and the seconds of the function that `prepare` returns.

        The first call for `key` in a process includes imports and compilation, so it is repeated.
        """
        call = prepare()
        if not self._is_enabled:
            return call(), None
        start_time = time.process_time()
        result = call()
        seconds = time.process_time() - start_time
        if key not in self._warm_keys:
            self._warm_keys.add(key)
            if seconds < _MAX_WARMUP_SECONDS:
                return self.time_call(key, prepare)
        return result, seconds
