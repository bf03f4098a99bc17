"""The simulation study of a method paper: python examples/method_paper.py [OUTPUT_DIRECTORY].

The proposed method clusters a drift that is fitted with Huber's loss. Its rivals are built in.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import qmc

import sbou_dist
from sbou_dist.inference.spectral import spectral_labels


def fit_huber(path, times, k, rng, cutoff=1.5):
    """Regress the increments on the states, clipping residuals at `cutoff` standard deviations."""
    regressors, increments = path[:-1] * np.diff(times)[:, None], np.diff(path, axis=0)
    pseudo_inverse = np.linalg.solve(regressors.T @ regressors, regressors.T)
    coefficients = pseudo_inverse @ increments
    residuals = increments - regressors @ coefficients
    limits = cutoff * 1.4826 * np.median(np.abs(residuals), axis=0)
    for _ in range(10):
        coefficients += pseudo_inverse @ np.clip(residuals, -limits, limits)
        residuals = increments - regressors @ coefficients
    drift, clipped = -coefficients.T, np.mean(np.abs(residuals) > limits)
    return {"labels": spectral_labels(drift, k, rng), "drift": drift, "clipped": clipped}


def draw_student_jumps(rng, steps, d, dt, jump_rate, nu):
    """Each series jumps independently, by Student-t heights with `nu` degrees of freedom."""
    increments = np.zeros((steps, d))
    has_jump = rng.random((steps, d)) < jump_rate * dt
    increments[has_jump] = rng.standard_t(nu, has_jump.sum())
    return increments


def main(output_directory="method_paper", scenario_count=12, replications=20):
    sample = qmc.LatinHypercube(3, rng=1).random(scenario_count)
    design = qmc.scale(sample, [0.7, 0.5, 2], [1, 4, 8]).round(2)
    experiment = sbou_dist.Experiment(
        "sbou",
        replications=replications,
        estimators=[fit_huber, "spectral", "bayes"],
        options={"fit_huber": {"cutoff": [1, 2, 8]}},
        scenarios=pd.DataFrame(design, columns=["theta", "jump_rate", "nu"]),
        fixed={"d": 30, "T": 200, "k": 2, "jumps": draw_student_jumps},
        arrays=["labels"],
        timing=True,
    )
    out = Path(output_directory)
    cube = sbou_dist.run(experiment, out / "results.zarr")
    metrics = ["accuracy", "drift_error", "clipped", "cpu_seconds"]
    table = sbou_dist.table(cube, metrics, rows="estimator", columns="metric", format="latex")
    (out / "table.tex").write_text(table, encoding="utf-8")
    sbou_dist.plot(cube, "accuracy", x="cutoff", out=out / "figure.pdf")
    print(f"Wrote table.tex and figure.pdf in {out}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
