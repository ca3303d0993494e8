"""Files in the folder of AOTAutograd's cache, which `torch.compiler.save_cache_artifacts` carries.

Our compiled programs travel as such files too. A type of artifact of our own would not do: a
process that loads them before it has imported this package would then refuse them all.
"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from torch._functorch._aot_autograd import autograd_cache
from torch._functorch._aot_autograd.autograd_cache import (
    AOTAutogradCache,
    AOTAutogradCacheArtifact,
)
from torch._inductor.codecache import sha256_hash
from torch.compiler._cache import CacheArtifactManager

from fusewright.runtime import cache, interrupts

_PROGRAMS = f"fusewright-{cache.compiler_digest()}"

_used: dict[str, bytes] = {}
"""Each entry of our own cache that this process has used: its name, a space and its file."""


def is_enabled() -> bool:
    """By PyTorch's switches."""
    is_local = autograd_cache.should_use_local_autograd_cache()
    return bool(is_local or autograd_cache.should_use_remote_autograd_cache())


def used_programs() -> list[bytes]:
    return list(_used.values())


def install_programs(programs: Iterable[bytes]) -> None:
    """Put some that another process used into our cache."""
    for program in programs:
        name, _, file = program.partition(b" ")
        cache.put_file(name.decode(), file)


def collect_programs() -> None:
    """Move to our cache the programs that `torch.compiler.load_cache_artifacts` has brought."""
    with interrupts.suppress(OSError):
        if is_enabled() and (files := _files(_PROGRAMS)):
            install_programs(read(_PROGRAMS))
            for file in files:
                file.unlink(missing_ok=True)


def read(key: str) -> list[bytes]:
    """PyTorch names a file by its hash, but never checks that. This deletes those that differ.

    Raises `OSError` if such a file stays.
    """
    contents = []
    for file in _files(key):
        with interrupts.suppress(FileNotFoundError):
            if sha256_hash(content := file.read_bytes()) == file.name:
                contents.append(content)
            else:
                file.unlink()
    return contents


def write(key: str, content: bytes) -> None:
    record(key, content)
    with interrupts.suppress(OSError):
        AOTAutogradCache._write_to_local_cache(key, content)


def record(key: str, content: bytes) -> None:
    """Have it among the artifacts that this process saves."""
    CacheArtifactManager.record_artifact(AOTAutogradCacheArtifact.type(), key, content)


def _files(key: str) -> list[Path]:
    """But for the drafts of other processes."""
    return sorted(Path(AOTAutogradCache._get_tmp_dir_for_key(key)).glob("[!.]*"))


def _note_use(name: str, file: bytes) -> None:
    _used[name] = program = b"%s %s" % (name.encode(), file)
    if is_enabled():
        record(_PROGRAMS, program)


cache.watch(_note_use)
