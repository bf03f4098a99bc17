"""Scores that compare an estimated partition with the true one."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def _encode_labels(labels: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.unique(labels), labels)


def _build_confusion_matrix(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Cross-tabulate two arrays of labels that are numbered from 0."""
    height, width = rows.max() + 1, columns.max() + 1
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def compute_correct_label_mask(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mask of correct labels under the optimal one-to-one matching of the groups."""
    true_codes, estimated_codes = _encode_labels(truth), _encode_labels(labels)
    confusion = _build_confusion_matrix(estimated_codes, true_codes)
    matching = np.zeros(confusion.shape, bool)
    matching[linear_sum_assignment(confusion, maximize=True)] = True
    return matching[estimated_codes, true_codes]


def accuracy(truth: np.ndarray, labels: np.ndarray) -> float:
    """Compute the proportion of correct labels under the optimal one-to-one matching of groups.

    Parameters
    ----------
    truth, labels : ndarray of shape (d,)
        The true and the estimated labels. Their values and numbers of groups may differ.

    Returns
    -------
    float
    """
    return float(np.count_nonzero(compute_correct_label_mask(truth, labels)) / len(truth))


def compute_adjusted_rand_index(truth: np.ndarray, labels: np.ndarray) -> float:
    """Return Hubert and Arabie's index: 1 for equal partitions, mean 0 for independent ones."""
    confusion = _build_confusion_matrix(_encode_labels(truth), _encode_labels(labels))
    n, tables = len(truth), (confusion.ravel(), confusion.sum(1), confusion.sum(0))
    joint_pairs, true_pairs, estimated_pairs = (int(counts @ counts) - n for counts in tables)
    if joint_pairs == true_pairs == estimated_pairs:
        return 1.0
    expected = true_pairs * estimated_pairs / (n * (n - 1))
    return (joint_pairs - expected) / ((true_pairs + estimated_pairs) / 2 - expected)


def compute_misclustered_proportion(
    truth: np.ndarray, labels: np.ndarray, embedding: np.ndarray
) -> float:
    """Return the proportion of misclustered nodes (Definition 5), for labels from 0 to k − 1.

    A node is misclustered unless its centroid is strictly nearest to the true centroid of its
    group. The true centroids are the rows of UVᵀ, from the SVD of ZᵀX̂*.
    """
    indicator = np.eye(embedding.shape[1])
    u, _, vt = np.linalg.svd(indicator[truth].T @ embedding)
    # The true centroids have norm 1, so the nearest has the largest inner product.
    similarity = (indicator[labels].T @ embedding @ (u @ vt).T)[labels]
    true_similarity = similarity[np.arange(len(truth)), truth]
    return float(np.mean((similarity >= true_similarity[:, None]).sum(axis=1) > 1))
