"""The processes that tests start."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts import llama

ROOT = Path(__file__).parents[2]
STRICT = Path(__file__).with_name("strict.jinja")
# Names another installation to test, such as one from a wheel.
COMMAND = os.environ.get("SKEIN_TEST_COMMAND") or str(Path(sys.executable).with_name("skein-proxy"))


def clean_environment(**extra):
    return {
        name: value for name, value in os.environ.items() if not name.startswith("SKEIN_PROXY_")
    } | extra


def start_tiny(window, *flags, server=None, template=STRICT, slots=1, kind="tiny"):
    """With `slots=None` it has the default four, which share one pool."""
    flags += ("--parallel", slots) if slots else ()
    flags += ("--chat-template-file", template) if template else ()
    return (server or llama.LlamaServer()).start(
        "--model",
        llama.model(kind),
        "--alias",
        "tiny",
        "--ctx-size",
        window,
        "--threads",
        1,
        *flags,
        LLAMA_SERVER_SLOTS_DEBUG="1",  # /slots then has the prompt that the model last read
    )


class ProxyProcess:
    """The real entry point, on a free port."""

    def __init__(self, backend, **settings):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        variables = {f"SKEIN_PROXY_{name.upper()}": str(value) for name, value in settings.items()}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [COMMAND, "--backend", backend, "--port", "0"],
                stdout=log,
                stderr=log,
                env=clean_environment(**variables),
                cwd=self._folder.name,
            )
        deadline = time.monotonic() + 60
        while (
            "\n" not in self.log_text()
            and self.process.poll() is None
            and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        assert "listening" in self.log_text(), self.log_text()
        self.url = "http://" + self.log_text().split("http://")[1].split('"')[0].split("'")[0]

    def log_text(self):
        return self._log.read_text()

    def events(self):
        return [json.loads(line) for line in self.log_text().splitlines()]

    def stop(self):
        self.process.kill()
        self.process.wait()
