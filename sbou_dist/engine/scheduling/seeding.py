"""Derivation of a simulation's seed key from its parameter values."""

from dataclasses import replace

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.parameter_values import serialize_canonical_value
from sbou_dist.engine.random_streams import compute_simulation_key


class SimulationSeeder:
    """Serializes each parameter value once, because that is slow for a large matrix.

    The axes of `resolved` must hold values, not names of matrices.
    """

    def __init__(self, resolved: Definition) -> None:
        axes, columns = (
            {name: list(map(serialize_canonical_value, axis)) for name, axis in table.items()}
            for table in (resolved.axes, resolved.scenarios)
        )
        self._definition = replace(resolved, axes=axes, scenarios=columns)
        self._fixed = {n: serialize_canonical_value(v) for n, v in resolved.fixed.items()}
        self._defaults = {n: serialize_canonical_value(v) for n, v in resolved.defaults.items()}

    def compute_key(self, cell_index: int) -> bytes:
        """Hash the seed and the cell's parameters that are neither shared nor at their default."""
        parameters = {
            name: text
            for name, text in (self._fixed | self._definition.get_values(cell_index)).items()
            if name not in self._definition.shared and text != self._defaults.get(name)
        }
        return compute_simulation_key(self._definition.seed, parameters)
