"""Machine code on disk, so that a second process compiles nothing.

An entry is named by the hash of all that LLVM is given: the module's text, the target, LLVM's own
version, and our source for calling it. So a change anywhere in the compiler that changes a kernel
changes its name. The file is a checksum and then the object code.

The cache is only ever a saving. If it cannot be read or written, the code is compiled.
"""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from fusewright.codegen import machine
from fusewright.runtime import interrupts
from fusewright.targets import Target

MAX_BYTES = 2**28

_ENTRY_NAME = re.compile(r"([0-9a-f]{64}|draft-[0-9a-z_]{8})\.fwk")
_DIGEST_BYTES = 32
_WRITES_PER_TRIM = 64
_ERROR_SHARING_VIOLATION = 32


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
    """Delete the machine code that is kept on disk. Kernels that are loaded go on working."""
    with contextlib.suppress(FileNotFoundError):
        for entry in cache_entries():
            _delete(entry)


def object_code(text: str, target: Target, optimizes: bool = False) -> tuple[bytes, bool]:
    """What `compile_object` makes of a module, and whether it came from the disk."""
    key = hashlib.sha256(f"{_compiler()}\n{target}\n{optimizes}\n{text}".encode()).digest()
    name = f"{key.hex()}.fwk"
    with interrupts.suppress(OSError):
        entry = cache_folder() / name
        if _is_private(entry.parent):
            content = entry.read_bytes()
            checksum, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
            if checksum == hashlib.sha256(key + code).digest():
                with interrupts.suppress(OSError):
                    os.utime(entry)
                return code, True
    code = machine.compile_object(text, target, optimizes)
    with interrupts.suppress(OSError):
        _store(cache_folder() / name, hashlib.sha256(key + code).digest() + code)
    return code, False


def _store(entry: Path, content: bytes) -> None:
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


@functools.cache
def _compiler() -> str:
    source = hashlib.sha256(Path(machine.__file__).read_bytes()).hexdigest()
    return f"{llvmlite.__version__} {llvm.llvm_version_info} {source}"
