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

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "skein-proxy"
HOW_TO_GET = (
    "llama-server is not on PATH, and could not be installed from conda-forge. Install llama.cpp "
    "(https://github.com/ggml-org/llama.cpp), or micromamba, mamba or conda, and run this again."
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Unavailable(Exception):
    """Its message says how to get what is missing."""


def find_server() -> str:
    prefix = CACHE / "llama.cpp"
    if found := shutil.which("llama-server") or shutil.which("llama-server", path=prefix / "bin"):
        return found
    if installer := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        print(f"Installing llama.cpp from conda-forge into {prefix} ...", file=sys.stderr)
        package = "llama.cpp=*=cpu*" if platform.system() == "Linux" else "llama.cpp"
        command = [
            installer,
            "create",
            "-y",
            "-q",
            "-p",
            str(prefix),
            "--override-channels",
            "-c",
            "conda-forge",
        ]
        if subprocess.run([*command, package], stdout=subprocess.DEVNULL).returncode == 0:
            return str(prefix / "bin" / "llama-server")
    raise Unavailable(HOW_TO_GET)


def model(kind: str) -> Path:
    """`real` is SmolLM2; `tiny` has its tokenizer, and says random words fast."""
    path = CACHE / {"real": "SmolLM2-135M-Instruct.gguf", "tiny": "tiny.gguf"}[kind]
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


class LlamaServer:
    """Runs on a free loopback port, which it keeps when it is started again."""

    def __init__(self, api_prefix: str = "") -> None:
        self._api_prefix = api_prefix
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *arguments: object) -> "LlamaServer":
        self.stop()
        command = [
            find_server(),
            "--host",
            "127.0.0.1",
            "--port",
            str(self._port),
            *map(str, arguments),
        ]
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")
        }
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            deadline = time.monotonic() + 120
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    with _DIRECT.open(f"{self.url}{self._api_prefix}/health", timeout=5):
                        return self
                except OSError:
                    time.sleep(0.05)
            self.stop()
            log.seek(0)
            raise RuntimeError(
                f"llama-server did not start:\n{log.read().decode(errors='replace')[-2000:]}"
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
