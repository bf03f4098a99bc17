"""Run every benchmark, or those named, one after the other: python -m benchmarks [NAME ...]"""

import os
import subprocess
import sys

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
BENCHMARKS = {
    "replication": ("replication", {}),
    "widths": ("replication --sizes wide --peers numba jax", {}),
    "avx2_widths": ("replication --sizes wide --peers numba jax", AVX2),
    "avx2": ("replication --sizes ends --peers numba jax", AVX2),
    **{
        name: (name, {})
        for name in (
            "startup",
            "model_options",
            "filters",
            "estimators",
            "path_estimators",
            "support",
            "bayes",
            "fit",
            "drift_validity",
            "innovations",
            "qvpca",
            "queries",
            "crossing",
            "report_size",
            "store_writes",
            "engine_overhead",
            "engine_plan",
            "engine_recovery",
            "cluster_overhead",
            "scenarios",
            "scaling",
        )
    },
}


def main():
    names = sys.argv[1:] or BENCHMARKS
    if unknown_names := set(names) - set(BENCHMARKS):
        sys.exit(f"unknown: {', '.join(unknown_names)}. The benchmarks are {', '.join(BENCHMARKS)}")
    # A forced OpenBLAS kernel would slow both sides, and unequally.
    excluded_variables = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
    environment = {
        name: value for name, value in os.environ.items() if name not in excluded_variables
    }
    for name in names:
        command, settings = BENCHMARKS[name]
        print(f"\n## {name}\n", flush=True)
        arguments = [sys.executable, "-m", *f"benchmarks.{command}".split()]
        subprocess.run(arguments, env=environment | settings, check=True)


if __name__ == "__main__":
    main()
