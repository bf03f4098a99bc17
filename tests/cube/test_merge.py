import pytest

from sbou_dist import InputError
from sbou_dist.api.stores import merge, status
from tests.engine.toy_study import (
    assert_cubes_equal,
    compute_cube,
    make_experiment,
    run_quietly,
    snapshot_directory,
)


def draw_or_fail(rng, n, mu=0):
    u = rng.random()
    if u < 0.1:
        raise ValueError("u is below 0.1")
    return {"u": u + mu, **({"rare": 1} if u > 0.99 else {})}


def test_overlapping_shards_merge_to_single_run(tmp_path):
    grid = {"n": [1, 2, 3], "mu": [0, 1]}
    experiment = make_experiment(
        draw_or_fail, grid=grid, exclude=[{"n": 2, "mu": 1}], replications=1100
    )
    expected = compute_cube(experiment, tmp_path / "expected")
    reordered = experiment.replace(grid={"mu": [1, 0], "n": [3, 2, 1]})
    shards = [
        (experiment, "1/2", 1100),
        (reordered, "2/4", 1100),
        (reordered, "4/4", 1100),
        (reordered, "2/3", 40),
    ]
    stores = [tmp_path / "shards" / str(i) for i in range(4)]
    for store, (variant, shard, count) in zip(stores, shards, strict=True):
        assert run_quietly(variant, store, shard=shard, replications=count).remaining == 0
    before = snapshot_directory(tmp_path / "shards")
    assert merge(tmp_path / "out", [stores[3], stores[0]]).pending > 0
    merged = merge(tmp_path / "out", stores)
    assert_cubes_equal(expected, tmp_path / "out")
    assert merged.failures[0].count == merged.failed == status(tmp_path / "expected").failed > 0
    assert run_quietly(experiment, tmp_path / "out").computed == 0
    assert snapshot_directory(tmp_path / "shards") == before


def test_different_fixed_values_merge_only_along_axis(tmp_path):
    stores = [tmp_path / "a", tmp_path / "b"]
    for mu, store in enumerate(stores):
        run_quietly(make_experiment(fixed={"mu": mu}), store)
    with pytest.raises(InputError, match="mu is 0"):
        merge(tmp_path / "out", stores)
    with pytest.raises(InputError, match="nu"):
        merge(tmp_path / "out", stores, axes=["nu"])
    assert not (tmp_path / "out").exists()
    assert merge(tmp_path / "out", stores, axes=["mu"]).complete
    assert_cubes_equal(
        compute_cube(make_experiment(grid={"n": [3, 8], "mu": [0, 1]}), tmp_path / "c"),
        tmp_path / "out",
    )


def test_command_merges_shards(sbou, tmp_path):
    (tmp_path / "study.py").write_text("def f(rng):\n    return {'u': rng.random()}")
    (tmp_path / "e.toml").write_text('study = "study.py:f"\nreplications = 5')
    for shard in ("1/2", "2/2"):
        assert sbou("run", "e.toml", "--shard", shard, "--serial").returncode == 0
    process = sbou("merge", "e.zarr", "e.shard-1-of-2.zarr", "e.shard-2-of-2.zarr")
    assert process.returncode == 0 and "(complete)" in process.stdout
    assert_cubes_equal(
        compute_cube(tmp_path / "e.toml", tmp_path / "expected"), tmp_path / "e.zarr"
    )
