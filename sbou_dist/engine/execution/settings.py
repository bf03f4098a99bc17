"""Transfer of the driver's process-wide settings to the process that runs replications.

A study's file is not executed there, because it may read data that only the driver has. The state
of common settings is copied instead, and other libraries' settings are replayed as statements.
"""

import builtins
import decimal
import logging
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import psutil

from sbou_dist.engine.execution.process_scope import VARIABLE_PREFIX
from sbou_dist.engine.execution.setting_statements import SettingStatement, find_setting_statements
from sbou_dist.engine.thread_limits import SINGLE_THREAD_ENVIRONMENT

logger = logging.getLogger(__name__)

# The store's credentials and the cluster's configuration stay on the driver.
_DRIVER_VARIABLE = re.compile(f"AWS_|DASK_|FSSPEC_|{VARIABLE_PREFIX}")


def _get_qualified_name(category: type) -> str:
    return f"{category.__module__}.{category.__qualname__}"


class _CategoryByName(type):
    """Metaclass of a warning category that matches by name, so that no library is imported."""

    def __subclasscheck__(cls, subclass: type) -> bool:
        return any(_get_qualified_name(base) == cls.__name__ for base in subclass.__mro__)


def _create_category(name: str) -> type:
    builtin = getattr(builtins, name.removeprefix("builtins."), None)
    return builtin or _CategoryByName(name, (Warning,), {})


@dataclass(frozen=True)
class ProcessSettings:
    """`environment` has the variables that the driver has changed, with None for a deleted one."""

    environment: dict[str, str | None]
    statements: Sequence[SettingStatement]
    library_options: dict[str, dict[str, Any]]
    decimal_context: decimal.Context
    numpy_errors: dict[str, Any]
    warning_filters: Sequence[tuple[Any, ...]]
    recursion_limit: int

    def apply_before_imports(self) -> None:
        """Apply the settings that affect imports and the unpickling of arrays."""
        self._apply_environment()
        for statement in self.statements:
            try:
                statement.execute()
            except ImportError:
                continue  # If the study uses the library, loading it reports this.
            except Exception as error:
                logger.warning("A worker could not apply `%s`: %r", statement.source, error)
        self._apply_environment()  # the driver's final values have priority
        sys.setrecursionlimit(max(self.recursion_limit, sys.getrecursionlimit()))
        if options := self.library_options.get("jax"):
            config = import_module("jax").config
            for name, value in options.items():
                if config.values.get(name, value) != value:
                    config.update(name, value)
        if options := self.library_options.get("sklearn"):
            import_module("sklearn").set_config(**options)

    def apply_after_imports(self) -> None:
        """Apply the settings of the calling thread, and those that an import could override."""
        decimal.setcontext(self.decimal_context)
        # The modes that need a callback keep their default, because the callback is not sent.
        np.seterr(**{k: v for k, v in self.numpy_errors.items() if v not in ("call", "log")})
        filters: Any = warnings.filters
        imported = [entry for entry in filters if entry[2] not in vars(builtins).values()]
        warnings.resetwarnings()  # also invalidates the cache of warnings that were shown
        filters += [
            (a, m, _create_category(c), *origin) for a, m, c, *origin in self.warning_filters
        ]
        filters += imported

    def _apply_environment(self) -> None:
        for name, value in self.environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)


def _find_environment_changes() -> dict[str, str | None]:
    initial = dict(os.environ)
    with suppress(psutil.Error):
        initial = psutil.Process().environ()  # as it was when the process started
    return {
        name: os.environ.get(name)
        for name in sorted({*initial, *os.environ})
        if os.environ.get(name) != initial.get(name) and not _DRIVER_VARIABLE.match(name)
    }


def _capture_library_options(packages: Collection[str]) -> dict[str, dict[str, Any]]:
    options = {}
    if "jax" in packages or "jaxlib" in packages:
        values = import_module("jax").config.values.items()
        options["jax"] = {k: v for k, v in values if isinstance(v, int | float | str | None)}
    if "sklearn" in packages:
        options["sklearn"] = import_module("sklearn").get_config()
    return options


def capture_settings(
    namespaces: Sequence[dict[str, Any]], packages: Collection[str]
) -> ProcessSettings:
    """Capture this thread's settings, for user modules with `namespaces` that use `packages`."""
    return ProcessSettings(
        environment=_find_environment_changes(),
        statements=find_setting_statements(namespaces),
        library_options=_capture_library_options(packages),
        decimal_context=decimal.getcontext().copy(),
        numpy_errors=dict(np.geterr()),
        warning_filters=[
            (action, message, _get_qualified_name(category), *origin)
            for action, message, categories, *origin in warnings.filters
            for category in (categories if isinstance(categories, tuple) else [categories])
        ],
        recursion_limit=sys.getrecursionlimit(),
    )
