"""Pickling of user code for the `multiprocessing` and `concurrent.futures` pools of a study.

They pickle functions by name, but their processes cannot import a user's module. Each function or
class is therefore pickled as an index into one payload, in which all of them share their globals.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

from sbou_dist.engine.execution.serialization import serialize_definitions
from sbou_dist.engine.study import Study
from sbou_dist.engine.user_modules import is_user_module

_definitions_by_payload: dict[bytes, list[Any]] = {}


def _load_definition(payload: bytes, index: int) -> Any:
    if payload not in _definitions_by_payload:
        _definitions_by_payload[payload] = pickle.loads(payload)
        # This is a pool's process, whose results may be instances of the user's classes.
        ForkingPickler.reducer_override = _DefinitionReducer(None)  # type: ignore[assignment]
    return _definitions_by_payload[payload][index]


class _DefinitionReducer:
    """A `reducer_override` that serializes `study` only when a pool first needs its code."""

    def __init__(self, study: Study | None) -> None:
        self._study = study
        self.payloads: list[bytes] = []

    def __call__(self, item: Any) -> Any:
        is_definition = callable(item) and hasattr(item, "__qualname__")
        module = getattr(item, "__module__", None) if is_definition else None
        if module is None or not is_user_module(module):
            return NotImplemented
        if self._study is not None:
            study, self._study = self._study, None
            with suppress(Exception):  # a serial run also accepts a study that cannot be pickled
                self._add_payload(study)
        if (reference := self._find_reference(item)) is None:
            self._add_payload(item)
            reference = self._find_reference(item)
        return NotImplemented if reference is None else (_load_definition, reference)

    def _add_payload(self, root: Any) -> None:
        payload, definitions = serialize_definitions(root)
        _definitions_by_payload[payload] = definitions
        self.payloads.append(payload)

    def _find_reference(self, item: Any) -> tuple[bytes, int] | None:
        for payload, definitions in list(_definitions_by_payload.items()):
            for index, definition in enumerate(definitions):
                if definition is item:
                    return payload, index
        return None


@contextmanager
def share_user_code(study: Study) -> Iterator[None]:
    """Make the functions and classes of `study` picklable for `multiprocessing`."""
    previous = vars(ForkingPickler).get("reducer_override")
    ForkingPickler.reducer_override = reducer = _DefinitionReducer(study)  # type: ignore[assignment]
    try:
        yield
    finally:
        del ForkingPickler.reducer_override
        if previous is not None:
            ForkingPickler.reducer_override = previous  # type: ignore[method-assign]
        for payload in reducer.payloads:
            _definitions_by_payload.pop(payload, None)
