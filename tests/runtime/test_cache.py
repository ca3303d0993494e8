"""The disk cache. Whatever happens to it, the cost is at most a compilation."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import fusewright as fw
from fusewright.runtime import cache

PROGRAM = """
import numpy as np, fusewright as fw
def f(x, y):
    e = np.exp(x - x.max(1, keepdims=True))
    y[1:] += e.T[:-1]
    return e / e.sum(1, keepdims=True), np.concatenate([x[:, ::2], x * 2], 1).std(0), y.sum()
x = np.random.default_rng(0).random((40, 50))
for got, expected in zip(fw.jit(f, strict=True)(x, np.ones((50, 40))), f(x, np.ones((50, 40)))):
    np.testing.assert_allclose(got, expected)
print(fw.stats().compilations, fw.stats().disk_hits)
"""


def start():
    return subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, text=True)


def counts(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return tuple(map(int, output.split()))


def run():
    """Whether a new function with the same kernel had to compile it."""
    before = fw.stats().compilations
    np.testing.assert_array_equal(fw.jit(lambda x: x * x - 1)(np.arange(4)), [-1, 0, 3, 8])
    return fw.stats().compilations > before


def entries():
    return list(cache.cache_folder().iterdir())


def test_after_racing_processes_another_compiles_nothing():
    kernels = {sum(counts(process)) for process in [start(), start()]}
    assert {counts(start())} == {(0, count) for count in kernels}


def test_clearing():
    assert run() and not run()
    fw.clear_cache()
    assert entries() == []
    assert run()


def test_an_entry_that_another_process_has_open():
    """Windows will neither replace nor delete it."""
    run()
    fw.clear_cache()
    run()
    for entry in (own := entries()):
        entry.write_bytes(b"damaged")
    (other := entry.with_stem("f" * 64)).touch()
    with entry.open("rb"):
        assert run()
        assert set(entries()) == {*own, other}
        fw.clear_cache()
        assert not other.exists()
    assert run() and not run()


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-50] + bytes([content[-50] ^ 1]) + content[-49:],
        lambda content: content + b"\0",
    ],
)
def test_a_damaged_entry_is_rebuilt(damage):
    run()
    for entry in entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert run() and not run()


def test_an_entry_serves_only_under_its_own_name():
    fw.jit(lambda x: x + x)(np.arange(4))
    stranger = max(entries(), key=os.path.getmtime).read_bytes()
    run()
    for entry in entries():
        entry.write_bytes(stranger)
    assert run()


def test_another_version_of_the_compiler_ignores_the_entries(monkeypatch):
    run()
    monkeypatch.setattr(cache, "compiler_digest", lambda: "another")
    assert run()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("call", ["os.replace", "tempfile.mkstemp"])
def test_a_disk_that_cannot_be_written(call, code, monkeypatch):
    def refuse(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(call, refuse)
    assert run() and run()
    assert entries() == []


def test_a_file_in_place_of_the_folder(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "file"))
    assert run() and run()
    fw.clear_cache()
    assert (tmp_path / "file").read_text() == "mine"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no mode bits")
def test_a_folder_that_others_can_write_is_not_trusted():
    run()
    assert cache.cache_folder().stat().st_mode & 0o777 == 0o700
    cache.cache_folder().chmod(0o777)
    assert run()


def test_the_size_is_bounded_and_a_killed_writer_is_cleaned_up_after(monkeypatch):
    run()
    fw.clear_cache()
    monkeypatch.setattr(cache, "MAX_BYTES", 20_000)
    monkeypatch.setattr(cache, "_WRITES_PER_TRIM", 1)
    (draft := cache.cache_folder() / "draft-a1b2c3_4.fwk").write_bytes(bytes(19_900))
    os.utime(draft, (0, 0))
    assert run() and not run()
    assert sum(x.stat().st_size for x in entries()) <= 20_000 and not draft.exists()


def test_entries_carried_to_another_folder(tmp_path, monkeypatch):
    run()
    files = {}
    monkeypatch.setattr(cache, "_watchers", [])
    cache.watch(files.__setitem__)
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    name, file = next(iter(files.items()))
    for wrong in ("../outside", file), (name, file + b"!"), ("f" * 64, file):
        cache.put_file(*wrong)
    assert not list(tmp_path.iterdir())
    for name, file in list(files.items()):
        cache.put_file(name, file)
    assert not run()


def test_nothing_is_written_once_the_source_has_changed(monkeypatch):
    monkeypatch.setattr(cache, "_digest", lambda: "edited")
    monkeypatch.setitem(sys.modules, "a stage that is imported late", sys)
    cache._is_compiler_unchanged.cache_clear()
    try:
        assert run() and not cache.cache_entries()
    finally:
        cache._is_compiler_unchanged.cache_clear()


def test_records_that_are_brought_join_those_here(monkeypatch):
    files, name = {}, cache.name_for("records")
    monkeypatch.setattr(cache, "_watchers", [files.__setitem__])
    cache.add_record(name, ["brought"])
    brought = files[name]
    fw.clear_cache()
    cache.add_record(name, ["here"])
    cache.put_file(name, brought)
    assert list(cache.records(name)) == [["brought"], ["here"]]


def test_a_user_with_no_home(monkeypatch):
    def refuse(name):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("FUSEWRIGHT_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_dir", refuse)
    assert run() and run()
    fw.clear_cache()
