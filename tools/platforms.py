"""Runs this checkout's tests on other CPythons, on AArch64 under QEMU, and on Windows under Wine.

python tools/platforms.py --slice                      # A slice on each.
python tools/platforms.py 3.14t windows                # The front end's and the runtime's tests.
python tools/platforms.py aarch64 -- tests/runtime -x  # What follows `--` goes to pytest.

It needs x86-64 Debian 12, micromamba and, for Windows, Debian's wine64. It writes only to `--home`.
"""

import argparse
import getpass
import os
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
REQUIREMENTS: list[str] = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test-core"]

TESTS = ["tests/runtime", "tests/frontends"]

# Every slice has these, which between them run each part of the runtime.
SLICE = [
    "tests/test_first_calls.py",
    "tests/frontends/test_native_loops.py",
    "tests/runtime/test_loader.py",
    "tests/runtime/test_arrays.py",
]


@dataclass
class Platform(ABC):
    """A Python that is kept in `folder`. The output of every command goes to `log`."""

    folder: Path
    log: BinaryIO

    @abstractmethod
    def install(self) -> None:
        """Fill the empty folder."""

    @abstractmethod
    def python(self, *arguments: str) -> None:
        """Run this platform's Python in the checkout."""

    @abstractmethod
    def slice(self) -> list[str]:
        """The tests of what is most likely to break here alone."""

    def set_up(self) -> None:
        stamp, wanted = self.folder / "requirements.txt", "\n".join(REQUIREMENTS)
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
            self.install()
            stamp.write_text(wanted)

    def run(self, *command: str | Path, **variables: str) -> None:
        """The streams are pipes, since Python does not start under Wine with a file for one."""
        inherited = {x: y for x, y in os.environ.items() if not x.startswith("PYTHON")}
        pipe, merged = subprocess.PIPE, subprocess.STDOUT
        with subprocess.Popen(
            command,
            bufsize=0,
            cwd=CHECKOUT,
            env=inherited | variables,
            stdin=pipe,
            stdout=pipe,
            stderr=merged,
        ) as process:
            assert process.stdin and process.stdout
            process.stdin.close()
            shutil.copyfileobj(process.stdout, self.log)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, shlex.join(map(str, command)))

    def variables(self, drive: str = "") -> dict[str, str]:
        """The checkout's source comes before the installed copy, and gets no bytecode."""
        return {
            "PYTHONPATH": f"{drive}{CHECKOUT / 'src'}",
            "PYTHONPYCACHEPREFIX": f"{drive}{self.folder / 'bytecode'}",
        }

    def conda_create(self, *arguments: str) -> None:
        """Make the environment `python`."""
        self.run(
            *("micromamba", "create", "--quiet", "--yes", "--prefix", self.folder / "python"),
            *("--override-channels", "--channel", "conda-forge", *arguments),
            MAMBA_ROOT_PREFIX=str(self.folder / "mamba"),
        )

    def pip_install(self, python: str | Path, *arguments: str) -> None:
        """The project itself is installed for its metadata, which the command line reads."""
        options = "--quiet", "--no-compile", "--no-warn-conflicts", "--only-binary=:all:"
        self.run(python, "-m", "pip", "install", *options, *arguments, *REQUIREMENTS, CHECKOUT)


@dataclass
class CPython(Platform):
    version: str
    """Such as `3.14`, or `3.14t` for the free-threaded build."""

    def install(self) -> None:
        build = "python-freethreading" if self.version.endswith("t") else "python-gil"
        self.conda_create(f"python={self.version.removesuffix('t')}", build, "pip")
        self.pip_install(self.folder / "python/bin/python")

    def python(self, *arguments: str) -> None:
        self.run(self.folder / "python/bin/python", *arguments, **self.variables())

    def slice(self) -> list[str]:
        tracer = [f"tests/frontends/test_{x}.py" for x in ("call_sites", "capture", "dispatch")]
        threads = ["tests/runtime/test_pool.py", "tests/test_process.py"]
        return tracer + threads if self.version.endswith("t") else tracer


class AArch64(Platform):
    """Debian's Python 3.11, on an emulated Neoverse N1."""

    CPU_INFO = """\
processor\t: 0
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU part\t: 0xd0c
"""

    def install(self) -> None:
        root = self.folder / "root"
        self._unpack(root, "arm64", "python3.11", "libstdc++6")
        # Installing QEMU would register it with the kernel.
        self._unpack(self.folder / "qemu", "amd64", "qemu-user-static")
        tags = [f"--platform=manylinux{x}_aarch64" for x in ("_2_28", "_2_27", "2014")]
        target = f"--target={root / 'usr/lib/python3/dist-packages'}"
        self.pip_install(sys.executable, "--python-version=3.11", target, *tags)
        # LLVM identifies the CPU by this file, which would otherwise be the host's.
        (root / "proc").mkdir(exist_ok=True)
        (root / "proc/cpuinfo").write_text(self.CPU_INFO)
        # With `-0` this script is `sys.executable`, so the processes that tests start are emulated.
        script = root / "usr/bin/python"
        qemu = self.folder / "qemu/usr/bin/qemu-aarch64-static"
        command = qemu, "-cpu", "neoverse-n1", "-L", root, "-0", script, f"{script}3.11"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        script.chmod(0o755)

    def _unpack(self, destination: Path, architecture: str, *packages: str) -> None:
        """With all that they depend on. This apt has a state of its own, not the system's."""
        state = self.folder / "apt"
        for name in ("lists", "archives"):
            (state / name / "partial").mkdir(parents=True)
        (state / "status").touch()
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": getpass.getuser(),
            "Dir::Cache": state,
            "Dir::Cache::archives": "archives",
            "Dir::State": state,
            "Dir::State::status": state / "status",
        }
        apt = ["apt-get", "-qq", *(f"--option={x}={y}" for x, y in settings.items())]
        self.run(*apt, "update")
        self.run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        for package in (state / "archives").glob("*.deb"):
            self.run("dpkg", "--extract", package, destination)
        shutil.rmtree(state)

    def python(self, *arguments: str) -> None:
        self.run(self.folder / "root/usr/bin/python", *arguments, **self.variables())

    def slice(self) -> list[str]:
        return ["tests/runtime/test_launch.py"]


class Windows(Platform):
    """conda-forge's Python 3.12, under Wine 8."""

    WINE = Path("/usr/lib/wine")

    def install(self) -> None:
        self.conda_create("--platform=win-64", "python=3.12")
        (self.folder / "python/DLLs/_wmi.pyd").unlink()  # Wine aborts in it, and it is optional.
        self.pip_install(
            sys.executable,
            *("--python-version=3.12", "--platform=win_amd64"),
            f"--target={self.folder / 'python/Lib/site-packages'}",
            "colorama",  # pip reads markers for the system that it runs on.
            "typer<0.20",  # Later ones import pydantic-core, which needs a DLL that Wine lacks.
        )
        self._wine("wineboot", "--init")

    def python(self, *arguments: str) -> None:
        self._wine(self.folder / "python/python.exe", *arguments)

    def _wine(self, *command: str | Path) -> None:
        # NumPy needs Microsoft's C library, which conda-forge has. The others would open windows.
        overrides = "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=d"
        self.run(
            self.WINE / "wine64",
            *command,
            WINEPREFIX=str(self.folder / "wine"),
            WINEDEBUG="-all",
            WINEDLLOVERRIDES=overrides,
            **self.variables(drive="Z:"),
        )

    def slice(self) -> list[str]:
        return [
            *(f"tests/runtime/test_{x}.py" for x in ("cache", "launch", "pool")),
            "tests/cli/test_consoles.py",
            "tests/test_process.py::test_multiprocessing",
        ]


FOREIGN = {"aarch64": AArch64, "windows": Windows}
NAMES = [*FOREIGN, "3.14t", "3.14", "3.13", "3.12"]  # The slowest start first.


def check(name: str, home: Path, tests: Sequence[str] | None) -> bool:
    """Set up a platform if need be, and return whether `tests` pass there, or else its slice."""
    start, log_path = time.monotonic(), home / f"{name}.log"
    with log_path.open("wb", buffering=0) as log:
        folder = home / name
        platform = FOREIGN[name](folder, log) if name in FOREIGN else CPython(folder, log, name)
        try:
            platform.set_up()
            arguments = tests or SLICE + platform.slice()
            platform.python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)
        except (OSError, subprocess.CalledProcessError) as error:
            print(
                f"== {name} failed: {error}\n{log_path.read_text('utf-8', 'replace')}", flush=True
            )
            return False
    summary = log_path.read_text("utf-8", "replace").splitlines()[-1]
    print(f"== {name}, {time.monotonic() - start:.0f} s in all: {summary}", flush=True)
    return True


def main() -> None:
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="PLATFORM", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--slice", action="store_true", help="run a minute or two of tests on each")
    parser.add_argument("--jobs", type=int, default=2, help="how many platforms to run at once")
    parser.add_argument(
        "--home",
        type=Path,
        default=CHECKOUT / ".platforms",
        help="for the platforms and their logs",
    )
    options, pytest_arguments = parser.parse_args(words[:end]), words[end + 1 :]
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"unknown platform {min(unknown)!r}: use {', '.join(NAMES)}")
    if options.slice and pytest_arguments:
        parser.error("give either --slice or arguments for pytest")
    home = options.home.resolve()
    home.mkdir(parents=True, exist_ok=True)
    tests = None if options.slice else pytest_arguments or TESTS
    with ThreadPoolExecutor(options.jobs) as threads:
        names = dict.fromkeys(options.names or NAMES)
        passed = list(threads.map(lambda name: check(name, home, tests), names))
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
