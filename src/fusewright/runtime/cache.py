"""The folder of the disk cache, and its entries.

An entry is named by the hash of its *key*, which holds all that its content depends on, with the
compiler's own source. The file is a checksum and then the content: machine code, or some *records*
in JSON. Nothing is unpickled.

The cache is only ever a saving. If it cannot be read or written, the code is compiled.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from fusewright.runtime import interrupts

MAX_BYTES = 2**28

_ENTRY_NAME = re.compile(r"([0-9a-f]{64}|draft-[0-9a-z_]{8})\.fwk")
_DIGEST_BYTES = 32
# What the NumPy front end makes is a part of each key.
_NOT_THE_COMPILER = "adapters", "cli", "frontends/numpy", "report"
_MAX_RECORDS = 32
_WRITES_PER_TRIM = 64
_ERROR_SHARING_VIOLATION = 32

Watcher = Callable[[str, bytes], object]

_watchers: list[Watcher] = []
_used: dict[str, None] = {}


def cache_folder() -> Path:
    """Raises `FileNotFoundError` for a user with no home, as a container may have."""
    if root := os.environ.get("FUSEWRIGHT_CACHE_DIR"):
        return Path(root, "kernels")
    import platformdirs  # Only here, so that a checkout runs on a machine that lacks it.

    try:
        return Path(platformdirs.user_cache_dir("fusewright"), "kernels")
    except RuntimeError as error:
        if interrupts.is_interrupt(error):
            raise
        raise FileNotFoundError(f"set FUSEWRIGHT_CACHE_DIR: {error}") from None


def cache_entries() -> list[Path]:
    """The files that this module has written. The user may keep others in the folder."""
    named = (x for x in cache_folder().glob("*.fwk") if _ENTRY_NAME.fullmatch(x.name))
    return [entry for entry in named if entry.is_file()]


def clear_cache() -> None:
    """Delete the programs and the machine code that are on disk. Loaded ones go on working."""
    with contextlib.suppress(FileNotFoundError):
        for entry in cache_entries():
            _delete(entry)


def name_for(*key: object) -> str:
    return hashlib.sha256("\n".join(map(str, (compiler_digest(), *key))).encode()).hexdigest()


def read(name: str) -> bytes | None:
    """The content of an entry, if there is one and it is sound."""
    with interrupts.suppress(OSError):
        entry = cache_folder() / f"{name}.fwk"
        if _is_private(entry.parent) and _is_sound(name, file := entry.read_bytes()):
            with interrupts.suppress(OSError):
                os.utime(entry)
            _note_use(name, file)
            return file[_DIGEST_BYTES:]
    return None


def write(name: str, content: bytes) -> None:
    if _is_compiler_unchanged(len(sys.modules)):
        _note_use(name, file := _checksum(name, content) + content)
        with interrupts.suppress(OSError):
            _store(cache_folder() / f"{name}.fwk", file)


def records(name: str) -> Iterator[Any]:
    """Those of an entry, the newest first."""
    return map(json.loads, (read(name) or b"").splitlines())


def add_record(name: str, record: list[Any] | dict[str, Any] | tuple[Any, ...]) -> None:
    """Of two that are added at once one may be lost, and is then made again."""
    _add_lines(name, json.dumps(record, separators=(",", ":")).encode())


def _add_lines(name: str, new: bytes) -> None:
    old = (read(name) or b"").splitlines()
    if not set(new.splitlines()).issubset(old):
        lines = list(dict.fromkeys([*new.splitlines(), *old]))
        write(name, b"\n".join(lines[:_MAX_RECORDS]))


def watch(watcher: Watcher) -> None:
    """Tell `watcher` the name and the file of each entry that this process has used or will use."""
    _watchers.append(watcher)
    for name in list(_used):
        read(name)


def put_file(name: str, file: bytes) -> None:
    """Store what a watcher was given, perhaps on another machine. Records join those here."""
    if _ENTRY_NAME.fullmatch(f"{name}.fwk") and _is_sound(name, file):
        content = file[_DIGEST_BYTES:]
        (_add_lines if content.startswith((b"[", b"{")) else write)(name, content)


def _note_use(name: str, file: bytes) -> None:
    _used[name] = None
    for watcher in _watchers:
        watcher(name, file)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_sound(name: str, file: bytes) -> bool:
    return file[:_DIGEST_BYTES] == _checksum(name, file[_DIGEST_BYTES:])


def _store(entry: Path, content: bytes) -> None:
    import tempfile  # It takes long to import, and a second process writes nothing.

    folder = entry.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        return
    # What a killed writer leaves has an entry's suffix, and so is trimmed like one.
    handle, draft = tempfile.mkstemp(".fwk", "draft-", folder)
    try:
        with open(handle, "wb") as file:
            file.write(content)
        os.replace(draft, entry)
    finally:
        Path(draft).unlink(missing_ok=True)
    # By the hash, and not by a count, or each short process would list a full folder again.
    if int(entry.stem, 16) % _WRITES_PER_TRIM == 0:
        _trim()


def _trim() -> None:
    """Keep the entries that were used last."""
    entries = [(entry.stat(), entry) for entry in cache_entries()]
    room = MAX_BYTES
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        if (room := room - status.st_size) < 0:
            _delete(entry)


def _delete(entry: Path) -> None:
    """Windows deletes no file that another process is reading or writing, so that one stays."""
    try:
        entry.unlink(missing_ok=True)
    except PermissionError as error:
        if getattr(error, "winerror", None) != _ERROR_SHARING_VIOLATION:
            raise


def _is_private(folder: Path) -> bool:
    """Whoever can write there can make this process run any code. Windows has no such bits."""
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def compiler_digest() -> str:
    """Of our source as it was at the start, and of the versions of what it runs on."""
    return _DIGEST


@functools.lru_cache(1)
def _is_compiler_unchanged(module_count: int) -> bool:
    """A stage that is imported after an upgrade or an edit must not write under the old digest."""
    with interrupts.suppress(OSError):
        return _digest() == _DIGEST
    return False


def _digest() -> str:
    """An application that is bundled without our source gets a new one each time."""
    versions = sys.version_info[:2], np.__version__, llvmlite.__version__, llvm.llvm_version_info
    digest = hashlib.sha256(str(versions).encode() if os.path.isfile(__file__) else os.urandom(16))
    root = Path(__file__).parents[1]
    skipped = {str(root / name) for name in _NOT_THE_COMPILER}
    for folder, folders, files in os.walk(root):
        kept = (name for name in folders if os.path.join(folder, name) not in skipped)
        folders[:] = sorted({*kept} - {"__pycache__"})
        for name in sorted(name for name in files if name.endswith((".py", ".ll"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.hexdigest()


_DIGEST = _digest()
