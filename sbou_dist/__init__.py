"""Monte Carlo studies of stochastic block Ornstein-Uhlenbeck processes."""

# Lazy, so that the command and each worker load only the libraries that they use.
lazy from sbou_dist.api.clustering import fit_panel
lazy from sbou_dist.api.comparisons import compare, comparison_table
lazy from sbou_dist.api.crossings import find_crossing
lazy from sbou_dist.api.curves import fit_curves
lazy from sbou_dist.api.experiments import lazy_cube, plan, run
lazy from sbou_dist.api.imports import import_results
lazy from sbou_dist.api.outputs import export, plot, write_report
lazy from sbou_dist.api.queries import summarize, table
lazy from sbou_dist.api.replay import replay
lazy from sbou_dist.api.simulation import simulate
lazy from sbou_dist.api.stores import merge, status
lazy from sbou_dist.cube.xarray_backend import open_cube
lazy from sbou_dist.engine.experiment import Experiment
lazy from sbou_dist.errors import InputError, RunStopped
lazy from sbou_dist.io.panel_reader import read_panel
lazy from sbou_dist.panel.clustering.estimator import SBOUClustering
lazy from sbou_dist.panel.curves.estimator import QVPCA
lazy from sbou_dist.qvpca.examples import simulate_example
lazy from sbou_dist.qvpca.subspaces import subspace_distance
lazy from sbou_dist.version import __version__ as __version__

__all__ = [
    "QVPCA",
    "Experiment",
    "InputError",
    "RunStopped",
    "SBOUClustering",
    "compare",
    "comparison_table",
    "export",
    "find_crossing",
    "fit_curves",
    "fit_panel",
    "import_results",
    "lazy_cube",
    "merge",
    "open_cube",
    "plan",
    "plot",
    "read_panel",
    "replay",
    "run",
    "simulate",
    "simulate_example",
    "status",
    "subspace_distance",
    "summarize",
    "table",
    "write_report",
]
