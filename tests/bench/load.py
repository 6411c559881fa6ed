"""Starting servers, and a load client that costs little."""

import asyncio
import json
import re
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

import psutil

from scripts.llama import free_port
from tests.support.client import PATHS
from tests.support.servers import COMMAND, clean_environment

HEAD = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sk-bench\r\n"
    b"Accept: */*\r\nUser-Agent: bench\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n"
)


class Peer:
    """A server process on a loopback port. `{port}` in the command stands for it."""

    def __init__(self, name, command, folder, port=None, **environment):
        self.name, self.port = name, port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [str(word).replace("{port}", str(self.port)) for word in command]
        self._environment = clean_environment(PYTHONDONTWRITEBYTECODE="", **environment)
        self.log = Path(folder, f"{name}.log")
        self.process = None

    async def start(self):
        """Returns the seconds until its first answer to a chat request."""
        began = time.perf_counter()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )
        while self.process.poll() is None and time.perf_counter() - began < 180:
            try:
                await hammer(self, chat_body([{"role": "user", "content": "hi"}]), 1, 1)
                return time.perf_counter() - began
            except OSError:
                await asyncio.sleep(0.005)
        raise RuntimeError(f"{self.name} did not start:\n{self.log.read_text()[-2000:]}")

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def cpu(self):
        """Seconds, from the process's own CPU clock, which unlike /proc is not rounded to ticks."""
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6


def script_peer(kind, folder, *arguments):
    command = [sys.executable, Path(__file__).with_name("peers.py"), kind, "{port}", *arguments]
    # skein-proxy sets these for itself. Without them the floor is twice as slow in some runs.
    return Peer(
        kind,
        command,
        folder,
        MALLOC_MMAP_THRESHOLD_=str(1 << 20),
        MALLOC_TRIM_THRESHOLD_=str(4 << 20),
    )


def proxy_peer(backend, folder):
    return Peer("skein-proxy", [COMMAND, "--backend", backend.url, "--port", "{port}"], folder)


def chat_body(messages, model="large", **fields):
    return json.dumps(
        {"model": model, "messages": messages, **fields}, separators=(",", ":")
    ).encode()


async def hammer(peer, body, count, connections, on_chunk=None, path=PATHS["chat"]):
    """Send `body`, or a list in turn, `count` times. Returns their seconds, and the last head."""
    messages = cycle(
        [
            HEAD % (path.encode(), len(each)) + each
            for each in (body if isinstance(body, list) else [body])
        ]
    )
    seconds, heads, left = [], [], iter(range(count))

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", peer.port)
        try:
            for _ in left:
                began = time.perf_counter()
                writer.write(next(messages))
                heads[:] = [head := await reader.readuntil(b"\r\n\r\n")]
                assert head.startswith(b"HTTP/1.1 200"), (peer.name, head, await reader.read(500))
                if length := re.search(rb"(?i)content-length: (\d+)", head):
                    await reader.readexactly(int(length[1]))
                else:
                    tail = b""
                    while not tail.endswith(b"\r\n0\r\n\r\n"):
                        chunk = await reader.read(1 << 16)
                        assert chunk, f"{peer.name} broke a stream"
                        tail = tail[-8:] + chunk
                        if on_chunk:
                            on_chunk()
                seconds.append(time.perf_counter() - began)
        finally:
            writer.close()

    await asyncio.gather(*(connection() for _ in range(connections)))
    return seconds, heads[0]
