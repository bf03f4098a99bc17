from dataclasses import replace

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.reconciliation import reconcile_status
from sbou_dist.cube.schema import Status

PENDING, DONE, FAILED, EXCLUDED, NOT_NEEDED = Status
ALL_STATES = list(Status)
STORED = Definition("study", 1, 0, len(ALL_STATES), {"estimator": ["a", "b"]})


def reconcile_all_states(*arguments, **keywords):
    """Reconcile two cells that each have one replication in every state."""
    status = np.array([ALL_STATES, ALL_STATES], dtype=np.uint8)
    status.flags.writeable = False
    return reconcile_status(status, *arguments, **keywords).tolist()


def test_status_is_unchanged_without_request_exclusion_or_code_change():
    assert reconcile_all_states(STORED) == [ALL_STATES, ALL_STATES]


def test_code_change_resets_failures_only_in_cells_that_use_it():
    expected = [PENDING, DONE, PENDING, EXCLUDED, NOT_NEEDED]
    assert reconcile_all_states(STORED, changed_code=["estimator=b"]) == [ALL_STATES, expected]
    assert reconcile_all_states(STORED, changed_code=["study"]) == [expected, expected]


def test_exclusion_replaces_only_pending_results():
    definition = replace(STORED, exclude=({"estimator": ["a"]},))
    expected = [EXCLUDED, DONE, FAILED, EXCLUDED, NOT_NEEDED]
    assert reconcile_all_states(definition) == [expected, ALL_STATES]
    assert reconcile_all_states(definition, definition)[0] == expected


def test_reset_failure_in_excluded_cell_becomes_excluded():
    definition = replace(STORED, exclude=({"estimator": ["a"]},))
    assert reconcile_all_states(definition, changed_code=["estimator=a"])[0][FAILED] == EXCLUDED


def test_request_resets_excluded_and_not_needed_only_in_its_cells():
    requested = replace(STORED, axes={"estimator": ["b"]})
    expected = [PENDING, DONE, FAILED, PENDING, PENDING]
    assert reconcile_all_states(STORED, requested) == [ALL_STATES, expected]


def test_not_needed_is_retained_beyond_requested_replications():
    expected = [PENDING, DONE, FAILED, PENDING, NOT_NEEDED]
    assert reconcile_all_states(STORED, replace(STORED, replications=2)) == [expected, expected]
