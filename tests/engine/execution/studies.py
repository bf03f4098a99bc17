"""Helpers that build a study from source text and run its batches."""

import textwrap
from contextlib import closing

import numpy as np

from sbou_dist import Experiment
from sbou_dist.api.study_loading import build_design
from sbou_dist.engine.execution.batch import Batch
from sbou_dist.engine.execution.supervisor import Supervisor


def write_experiment(directory, source, **fields):
    (directory / "study.py").write_text(textwrap.dedent(source))
    return Experiment("study.py:replicate", folder=directory, **fields)


def create_batch(design, **fields):
    replications = np.arange(design.definition.replications)
    return Batch([design.create_slice(design.simulations[0], replications)], **fields)


def run_supervised(experiment, **batch_fields):
    """Return the result of the first simulation, computed in a study process."""
    design = build_design(experiment)
    with closing(Supervisor(design.payload)) as supervisor:
        return supervisor.run_batch(create_batch(design, **batch_fields))


def collect_values(result, name):
    """Return the metric `name`, or the status, as (cell, replication) in replication order."""
    blocks = [item.block for item in result.results]
    arrays = [
        block.status if name == "status" else block.values.get(name, block.status * np.nan)
        for block in blocks
    ]
    return np.hstack(arrays)[:, np.argsort(np.hstack([block.replications for block in blocks]))]


def collect_records(result):
    return [record for item in result.results for record in item.block.records]
