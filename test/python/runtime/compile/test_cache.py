import logging
import os
import signal
import subprocess
import sys

import cached_program
import numpy as np
import pytest
from cached_program import check, scale

import tilec
from tilec import ArgumentError, PassConfigKey, TilecError
from tilec.compiler import stages
from tilec.runtime.compile import cache
from tilec.runtime.storage import archive, build, disk
from tilec.targets.nvidia import toolchain


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """The names of the compiler's steps as they run. Kernels share nothing but the disk."""
    ran = []
    for name in ("run_passes", "emit", "assemble"):
        step = getattr(stages, name)
        monkeypatch.setattr(stages, name, lambda *a, name=name, step=step: ran.append(name) or step(*a))

    class Forgetful(dict):
        def __setitem__(self, key, value):
            pass

    monkeypatch.setattr(cache, "_variants", Forgetful())
    return ran


def entries(folder):
    return sorted(folder.glob("*/*.entry"))


def in_another_process(scenario, status=0):
    command = [sys.executable, cached_program.__file__, scenario]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result.stderr


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_a_cached_kernel_does_all_that_a_fresh_one_does(steps, target):
    def describe(kernel):
        with pytest.raises(ArgumentError, match="assertion failed: too many rows") as error:
            kernel(np.zeros((112, 32), np.float32))
        return dict(kernel.asm), kernel.explain(), kernel.get_host_source(), error.value.where

    fresh = describe(check(target=target))
    assert steps == ["run_passes", "emit", "assemble"]
    assert describe(check(target=target)) == fresh
    assert len(steps) == 3
    assert fresh[-1].file == cached_program.__file__


def test_a_later_stage_is_made_from_a_cached_one(steps):
    check()
    ptx = check().get_kernel_source()
    assert steps == ["run_passes", "emit"]
    tilec.disable_cache()
    try:
        assert check().get_kernel_source() == ptx
    finally:
        tilec.enable_cache()
    assert steps == ["run_passes", "emit"] * 2


def test_a_changed_input_misses(steps):
    check(target="sm_90a")
    for change in (
        {"factor": 4},
        {"target": "sm_80"},
        {"compile_flags": "--use_fast_math"},
        {"pass_configs": {PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True}},
    ):
        steps.clear()
        check(**{"target": "sm_90a", **change})
        assert steps == ["run_passes"], change

    steps.clear()
    kernel = check(target="sm_90a", compile_flags="-O3")
    assert steps == []
    np.testing.assert_array_equal(kernel(np.ones((3, 32), np.float32)), np.full((3, 32), 3))
    assert steps == ["run_passes"]


def test_another_build_misses(steps, monkeypatch, tmp_path):
    source = tmp_path / "passes" / "a.py"
    source.parent.mkdir()
    monkeypatch.setattr(build, "PACKAGE", tmp_path)
    for count, path in enumerate([source, tmp_path / "native.so", source], 1):
        path.write_text("x" * count)
        monkeypatch.setattr(disk, "_LOADED_BUILD", build.package_stamp())
        check(), check()
        assert len(steps) == count


@pytest.mark.parametrize(("finder", "step"), [("find_libdevice", "emit"), ("find_ptxas", "assemble")])
def test_another_toolkit_repeats_only_the_step_that_uses_it(steps, monkeypatch, tmp_path, finder, step):
    check(target="sm_90a").explain()
    stand_in = tmp_path / "tool"
    stand_in.write_text(f'#!/bin/sh\nexec "{toolchain.find_ptxas()}" "$@"')
    stand_in.chmod(0o755)
    monkeypatch.setattr(toolchain, finder, lambda: stand_in)
    steps.clear()
    check(target="sm_90a").explain()
    assert steps == [step]


def test_a_process_whose_sources_have_changed_stores_nothing(monkeypatch, cache_folder):
    monkeypatch.setattr(disk, "_LOADED_BUILD", "older")
    check()
    assert entries(cache_folder) == []


def test_the_plan_of_shared_memory_is_printed_every_time(steps):
    for _ in range(2):
        check(pass_configs={PassConfigKey.TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS: True})
    assert len(steps) == 2


def test_a_damaged_entry_is_a_miss_and_is_replaced(steps, cache_folder):
    check(factor=4)
    (other,) = entries(cache_folder)
    check()
    (path,) = set(entries(cache_folder)) - {other}
    good = path.read_bytes()
    flipped = bytes([*good[:200], good[200] ^ 1, *good[201:]])
    for bad in (b"", good[: len(good) // 2], good[:-1], flipped, other.read_bytes()):
        steps.clear()
        path.write_bytes(bad)
        check()
        assert steps == ["run_passes"] and path.read_bytes() == good


def test_sixteen_processes_fill_one_empty_cache(steps, cache_folder):
    in_another_process("crowd")
    assert len([path for path in cache_folder.rglob("*") if path.is_file()]) == 3
    assert check(target="sm_90a").asm["cubin"] and steps == []


def test_a_writer_that_is_killed_leaves_no_entry(steps, cache_folder):
    in_another_process("killed", -signal.SIGXFSZ)
    (partial,) = cache_folder.glob("*/*")
    assert partial.stat().st_size == 500 and entries(cache_folder) == []
    os.utime(partial, (0, 0))
    check()
    assert steps == ["run_passes"] and list(cache_folder.glob("*/*")) == entries(cache_folder) != []


def test_a_full_disk_costs_one_warning(cache_folder):
    assert in_another_process("full").count("cannot write to the cache") == 1
    assert list(cache_folder.glob("*/*")) == []


def test_a_read_only_cache_serves_its_entries_without_loading_the_passes(cache_folder):
    assert check(target="sm_90a").asm["cubin"]
    before, folders = entries(cache_folder), [cache_folder, *cache_folder.iterdir()]
    for folder in folders:
        folder.chmod(0o555)
    assert "Permission denied" in in_another_process("read_only")
    assert entries(cache_folder) == before


def test_a_cache_that_is_not_a_folder_is_passed_over(monkeypatch, caplog):
    monkeypatch.setenv("TILEC_CACHE_DIR", __file__)
    with caplog.at_level(logging.WARNING, "tilec"):
        check()
    assert "cannot write to the cache" in caplog.text


def test_eight_threads_compile_at_once(cache_folder, in_eight_threads):
    limit = sys.getrecursionlimit()
    cubins = in_eight_threads(lambda n: check(factor=2 + n % 4, target="sm_90a").asm["cubin"], switch=1e-4)
    assert cubins[:4] == cubins[4:] and len(set(cubins)) == 4
    assert len(entries(cache_folder)) == 12 and sys.getrecursionlimit() == limit


def test_the_entries_that_were_used_longest_ago_make_room(cache_folder):
    store, made = disk.DiskCache(cache_folder, 2**18), []
    notes = [cache_folder / digit / "notes.txt" for digit in "0123456789abcdef"]
    for note in notes:
        note.parent.mkdir()
        note.write_text("not ours")

    def fetch(name):
        return store.fetch([name], lambda: made.append(name) or {"data": os.urandom(3000)})

    for number in range(150):
        fetch("favourite"), fetch(str(number))
        for path in entries(cache_folder):
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert made.count("favourite") == 1
    assert 2**17 < sum(path.stat().st_size for path in entries(cache_folder)) <= 2**18
    assert all(note.exists() for note in notes)
    assert all(archive.is_intact(path.read_bytes()) for path in entries(cache_folder))


def test_variables_place_limit_and_disable_the_cache(monkeypatch, tmp_path, cache_folder):
    for variable, value in (("TILELANG_DISABLE_CACHE", "1"), ("TILEC_CACHE_SIZE_MB", "0")):
        with monkeypatch.context() as patch:
            patch.setenv(variable, value)
            check()
    assert list(cache_folder.iterdir()) == []

    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    assert cache.cache_folder() == cache_folder
    monkeypatch.delenv("TILEC_CACHE_DIR")
    check()
    assert [path.name for path in tmp_path.iterdir()] == ["tilec"] and entries(tmp_path / "tilec")

    monkeypatch.setenv("TILEC_CACHE_SIZE_MB", "lots")
    with pytest.raises(TilecError, match="TILEC_CACHE_SIZE_MB must be a number of megabytes"):
        tilec.compile(scale())
