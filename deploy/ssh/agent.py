"""The program that serves one ssh session on a board. It needs only the standard library.

Its text arrives on standard input, and then the requests: a line of JSON each, which a file's
bytes may follow. When that input ends, it kills what it started and removes the run's secrets.
What is worth keeping lies in one folder, under names that derive from the content.
"""

import base64
import contextlib
import ctypes
import errno
import fcntl
import json
import os
import platform
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import venv
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

MARK = "mflctl> "
"""Sets replies apart from whatever a login script prints."""
_MOST_KEPT = 20
_PR_SET_PDEATHSIG = 1
_NOT_NEEDED = re.compile(r"torch/(include/|share/|test/|lib/.*_test\.so|bin/(?!torch_shm_manager))")


class Facts(TypedDict):
    system: str
    machine: str
    bits: int
    model: str
    python: list[int]
    executable: str
    glibc: str
    memory_bytes: int | None
    """Available now."""
    folder: str
    free_bytes: int
    has_torch: bool
    clock_s: float
    caller: str
    """The address that the ssh connection came from."""


def store() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mflctl", "board")


def facts() -> Facts:
    available = re.search(r"MemAvailable:\s*(\d+)", _text("/proc/meminfo"))
    existing = next(each for each in (store(), *store().parents) if each.exists())
    libc, version = platform.libc_ver()
    return {
        "system": platform.system(),
        "machine": platform.machine(),
        "bits": 64 if sys.maxsize > 2**32 else 32,
        "model": _text("/proc/device-tree/model").strip("\0\n"),
        "python": list(sys.version_info[:2]),
        "executable": os.path.realpath(sys.executable),
        "glibc": version if libc == "glibc" else "",
        "memory_bytes": int(available[1]) * 1024 if available else None,
        "folder": str(store()),
        "free_bytes": shutil.disk_usage(existing).free,
        "has_torch": any(store().glob("wheels/torch-*")),
        "clock_s": time.time(),
        "caller": os.environ.get("SSH_CONNECTION", "").partition(" ")[0],
    }


def start_module(python: str, source: Path, argv: list[str]) -> "subprocess.Popen[bytes]":
    """Run a module of ours from `source`. On Linux it dies with this thread, however that ends."""
    prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: 0)
    search_path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [python, "-P", "-u", "-m", *argv],
        env=os.environ | {"PYTHONPATH": search_path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value),
    )


def kill(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


class Agent:
    """Its public methods are the requests."""

    facts = staticmethod(facts)

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._staging: Path | None = None

    def readable(self, path: str) -> bool:
        return os.access(Path(path).expanduser(), os.R_OK)

    def dial(self, host: str, port: int) -> str:
        """Return why no connection comes about, or nothing."""
        try:
            socket.create_connection((host, port), timeout=4).close()
        except OSError as error:
            return error.strerror or str(error)
        return ""

    def free_port(self) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])

    def missing(self, items: list[str]) -> list[str]:
        lacking = [item for item in items if not (store() / item).exists()]
        for item in set(items) - set(lacking):
            os.utime(store() / item)
        return lacking

    def put(self, item: str, size: int, unpack: bool) -> None:
        with self._received(size) as file:
            if unpack:
                _unpack(file, self._staged(item))
            else:
                file.rename(self._staged(item))

    def make_environment(self, item: str, wheels: list[str]) -> None:
        """Link unpacked wheels into a virtual environment. That takes neither pip nor ensurepip."""
        folder = self._staged(item)
        venv.create(folder, symlinks=True)
        (packages,) = folder.glob("lib/*/site-packages")
        for wheel in wheels:
            shutil.copytree(store() / wheel, packages, copy_function=_link, dirs_exist_ok=True)

    def keep(self) -> None:
        """Move what was put into the store once it is on the disk, since boards lose power."""
        os.sync()
        for kind in ("sources", "shards"):
            by_age = sorted(store().glob(f"{kind}/*"), key=lambda path: path.stat().st_mtime)
            for path in by_age[:-_MOST_KEPT]:
                _remove(path)
        for path in list(self._staged("").glob("*/*")):
            target = store() / path.parent.name / path.name
            target.parent.mkdir(exist_ok=True)
            try:
                path.rename(target)
            except OSError:
                if not target.exists():  # or else another session was quicker
                    raise
                _remove(path)

    def run(
        self,
        label: str,
        environment: str | None,
        source: str,
        argv: list[str],
        files: dict[str, str],
        links: dict[str, str],
    ) -> threading.Thread:
        """Start `argv`, with a private folder of these files as its first argument."""
        in_memory = os.environ.get("XDG_RUNTIME_DIR", "")
        parent = Path(in_memory, "mflctl") if os.access(in_memory, os.W_OK) else store()
        bundle = self._hold(parent / "runs", label)
        for name, content in files.items():
            (bundle / name).parent.mkdir(parents=True, exist_ok=True)
            (bundle / name).write_bytes(base64.b64decode(content))
        for name, item in links.items():
            (bundle / name).symlink_to(store() / item)
        python = str(store() / environment / "bin/python") if environment else sys.executable
        child = start_module(python, store() / source, [argv[0], str(bundle), *argv[1:]])
        self._cleanup.callback(child.wait)
        self._cleanup.callback(kill, child)
        return threading.Thread(target=_attend, args=(child, bundle), daemon=True)

    def _staged(self, item: str) -> Path:
        self._staging = self._staging or self._hold(store() / "staging", str(os.getpid()))
        (self._staging / item).parent.mkdir(exist_ok=True)
        return self._staging / item

    @contextlib.contextmanager
    def _received(self, size: int) -> Iterator[Path]:
        """Take all the bytes off the input even if they find no room, so that we can say so."""
        try:
            path = self._staged("incoming")
            with path.open("wb") as file:
                while size and (block := sys.stdin.buffer.read(min(size, 2**20))):
                    size -= len(block)
                    file.write(block)
        finally:
            while size and (block := sys.stdin.buffer.read(min(size, 2**20))):
                size -= len(block)
        if size:
            sys.exit()
        yield path
        path.unlink(missing_ok=True)

    def _hold(self, parent: Path, label: str) -> Path:
        """Make a folder that is locked for this session, and clear away those of dead sessions.

        A live session with this label has lost its network unawares, and is ended.
        """
        store().mkdir(mode=0o700, parents=True, exist_ok=True)
        parent /= socket.gethostname()  # boards may share a home, but not their locks
        parent.mkdir(parents=True, exist_ok=True)
        with _locked(parent, fcntl.LOCK_EX):
            for other in list(parent.iterdir()):
                try:
                    with _locked(other, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        _remove(other)
                except BlockingIOError:
                    if (words := other.name.split("+"))[0] == label:
                        os.kill(int(words[1]), signal.SIGTERM)
                except FileNotFoundError:
                    continue
            folder = Path(tempfile.mkdtemp(prefix=f"{label}+{os.getpid()}+", dir=parent))
            self._cleanup.enter_context(_locked(folder, fcntl.LOCK_EX))
        self._cleanup.callback(_remove, folder)
        return folder


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as files:
        for entry in files.infolist():
            entry.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/(?=.)", "", entry.filename)
            if not _NOT_NEEDED.match(entry.filename):
                path = Path(files.extract(entry, folder))
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(0o700)


def _link(source: str, target: str) -> None:
    with contextlib.suppress(FileExistsError):  # wheels of one namespace may share a file
        os.link(source, target)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


def _text(path: str) -> str:
    return Path(path).read_text(errors="replace") if os.access(path, os.R_OK) else ""


def _attend(child: "subprocess.Popen[bytes]", bundle: Path) -> None:
    def relay() -> None:
        for line in child.stdout or ():
            _reply(log=line.decode(errors="replace").rstrip("\n"))

    relaying = threading.Thread(target=relay, daemon=True)
    relaying.start()
    status = child.wait()
    kill(child)
    _remove(bundle)
    relaying.join(timeout=2)
    _reply(result=status)


def _reply(**fields: Any) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(f"{MARK}{json.dumps(fields)}\n".encode())
        sys.stdout.buffer.flush()


def _serve() -> None:
    os.umask(0o077)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    with contextlib.ExitStack() as cleanup:
        agent = Agent(cleanup)
        while (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            request = json.loads(line)
            try:
                result = getattr(agent, request.pop("do"))(**request)
            except Exception as error:
                codes = errno.ENOSPC, errno.EDQUOT
                _reply(
                    error=str(error)[:500], full=any(f"[Errno {n}]" in str(error) for n in codes)
                )
            else:
                result.start() if isinstance(result, threading.Thread) else _reply(result=result)


if __name__ == "__main__":
    with contextlib.suppress(SystemExit):
        _serve()
    os._exit(0)  # a thread may be stuck writing to a dead connection
