"""A real llama-server and models for it, for the demo and the tests. Both are cached."""

import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "skein-proxy"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Unavailable(Exception):
    """Its message says how to get what is missing."""


def cache_lock() -> FileLock:
    """Test workers take turns to fill the cache."""
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / "lock")


def find_program(name: str, package: str) -> str:
    """From PATH, or else from conda-forge's package of this name."""
    with cache_lock():
        return _found_or_installed(name, package)


def _found_or_installed(name: str, package: str) -> str:
    prefix = CACHE / package
    if found := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
        return found
    if installer := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        print(f"Installing {package} from conda-forge into {prefix} ...", file=sys.stderr)
        build = f"{package}=*=cpu*" if platform.system() == "Linux" else package
        command = [installer, "create", "-y", "-q", "-p", str(prefix), "--override-channels"]
        command += ["-c", "conda-forge", build]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0:
            return str(prefix / "bin" / name)
    raise Unavailable(
        f"{name} is not on PATH, and could not be installed from conda-forge. Install {package}, "
        "or micromamba, mamba or conda, and run this again."
    )


def find_server() -> str:
    return find_program("llama-server", "llama.cpp")


def model(kind: str) -> Path:
    """`real` is SmolLM2; `tiny` and `hybrid` have its tokenizer, and say random words fast."""
    path = CACHE / f"{'SmolLM2-135M-Instruct' if kind == 'real' else kind}.gguf"
    if not path.exists():
        print(f"Writing {path} ...", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        if subprocess.run(
            [sys.executable, Path(__file__).with_name("make_gguf.py"), kind, partial]
        ).returncode:
            raise Unavailable(
                "The model could not be written. It is made from files on huggingface.co."
            )
        partial.rename(path)
    return path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """Runs on a free loopback port, which it keeps when it is started again."""

    def __init__(self, port: int | None = None) -> None:
        self._port = port or free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._process: subprocess.Popen[bytes] | None = None

    def _launch(self, command: list[str], environment: dict[str, str], health: str) -> None:
        self.stop()
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    with DIRECT.open(self.url + health, timeout=5):
                        return
                except OSError:
                    time.sleep(0.05)
            self.stop()
            log.seek(0)
            raise RuntimeError(
                f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-2000:]}"
            )

    def stop(self, crash: bool = False) -> None:
        if self._process:
            self._process.kill() if crash else self._process.terminate()
            try:
                self._process.wait(10)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            self._process = None


class LlamaServer(Server):
    def __init__(self, api_prefix: str = "") -> None:
        super().__init__()
        self._health = f"{api_prefix}/health"

    def start(self, *arguments: object, **variables: str) -> "LlamaServer":
        address = ["--host", "127.0.0.1", "--port", str(self._port)]
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")
        }
        self._launch(
            [find_server(), *address, *map(str, arguments)], environment | variables, self._health
        )
        return self
