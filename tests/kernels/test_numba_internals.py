"""The behaviour of numba's private APIs that the adapter relies on."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import FunctionCache, IndexDataCacheFile

import sbou_dist
from sbou_dist.kernels.numba_internals import KeyedCacheFile, enable_disk_cache
from sbou_dist.kernels.simd import WIDTH, load_vector, store_vector


def increment_value(value):
    return value + 1


def test_disk_cache_uses_directory_and_keyed_file_names(tmp_path):
    default_directory = numba.config.CACHE_DIR
    writer, reader = numba.njit(increment_value), numba.njit(increment_value)
    for dispatcher in (writer, reader):
        enable_disk_cache(dispatcher, tmp_path)
        assert dispatcher(1) == 2
    assert (len(writer.stats.cache_hits), len(reader.stats.cache_hits)) == (0, 1)
    (data_file,) = tmp_path.rglob("*.nbc")
    assert not data_file.name.endswith(".1.nbc")  # numba's sequential name
    assert default_directory == numba.config.CACHE_DIR


@pytest.mark.parametrize("name", ["_save_data", "_save_index", "_data_name", "_cache_file"])
def test_renamed_cache_attribute_loses_only_the_cache(tmp_path, monkeypatch, name):
    if name == "_cache_file":
        monkeypatch.setattr(FunctionCache, "__init__", lambda *_: None)
    else:
        monkeypatch.delattr(IndexDataCacheFile, name)
    dispatcher = numba.njit(increment_value)
    enable_disk_cache(dispatcher, tmp_path)
    assert dispatcher(1) == 2


@pytest.mark.parametrize(
    ("cache_type", "is_safe"), [(KeyedCacheFile, True), (IndexDataCacheFile, False)]
)
def test_concurrent_cache_writers_keep_entries_separate(tmp_path, cache_type, is_safe):
    first, second, reader = (cache_type(str(tmp_path), "kernel", 1) for _ in range(3))
    second._load_index = dict  # as if it had read the index while that was empty
    save_data = first._save_data

    def save_after_second_writer(name, data):
        second.save("avx2", "code for avx2")
        save_data(name, data)

    first._save_data = save_after_second_writer
    first.save("avx512", "code for avx512")
    assert (reader.load("avx2") == "code for avx2") == is_safe


@pytest.mark.parametrize(("features", "expected"), [("+avx2", 8), ("+avx2,+avx512f", 16)])
def test_register_width_follows_configured_cpu_features(features, expected):
    command = [sys.executable, "-c", "from sbou_dist.kernels.simd import WIDTH; print(WIDTH)"]
    environment = {**os.environ, "NUMBA_CPU_FEATURES": features}
    assert int(subprocess.check_output(command, env=environment)) == expected


def test_data_pointer_addresses_first_element_of_view():
    @numba.njit
    def copy_vector(source, target):
        store_vector(target, 0, load_vector(source, 2, WIDTH))

    source, target = np.arange(32, dtype=np.float32), np.zeros(WIDTH, np.float32)
    copy_vector(source[1:], target)
    np.testing.assert_array_equal(target, source[3 : 3 + WIDTH])


def test_only_adapter_uses_numba_internals():
    pattern = re.compile(
        r"numba\.(core|config)|from numba import .*\b(core|config)\b"
        r"|enable_caching|\._cache_file|\.make_array\b"
    )
    paths = Path(sbou_dist.__file__).parent.rglob("*.py")
    matches = [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))]
    assert matches == ["numba_internals.py"]
