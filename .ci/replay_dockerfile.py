"""Runs the Dockerfile's install, start and health commands in a clean directory, with no engine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.llama import free_port

ROOT = Path(__file__).parents[1]


def replay(image: Path) -> None:
    text = (ROOT / "Dockerfile").read_text().replace("/opt/", f"{image}/opt/")
    environment = {**os.environ, "PATH": f"{Path(sys.base_prefix, 'bin')}:{os.environ['PATH']}"}
    environment.pop("PYTHONPATH", None)
    folder, commands = image, {}
    for line in text.splitlines():
        match line.split(maxsplit=1):
            case ["WORKDIR", path]:
                (folder := image / path.lstrip("/")).mkdir()
            case ["COPY", paths] if not paths.startswith("--from"):
                *sources, target = paths.split()
                for source in sources:
                    (shutil.copytree if (ROOT / source).is_dir() else shutil.copy)(
                        ROOT / source, folder / target
                    )
            case ["RUN", command]:
                subprocess.run(
                    command,
                    shell=True,
                    check=True,
                    cwd=folder,
                    env=environment,
                    stdout=subprocess.DEVNULL,
                )
            case ["ENV", assignment]:
                name, value = assignment.split("=", 1)
                environment[name] = value.replace("$PATH", environment["PATH"])
            case ["ENTRYPOINT" | "HEALTHCHECK" as kind, rest]:
                commands[kind] = json.loads(rest[rest.index("[") :])
    shutil.rmtree(folder)  # the last stage has no sources
    environment |= {"SKEIN_PROXY_HOST": "127.0.0.1", "SKEIN_PROXY_PORT": str(free_port())}
    environment["SKEIN_PROXY_BACKEND"] = str(free_port())  # start-up asks it what it is

    def healthy() -> bool:
        return not subprocess.run(
            commands["HEALTHCHECK"], env=environment, capture_output=True
        ).returncode

    assert not healthy(), "the health check passes with nothing running"
    with subprocess.Popen(commands["ENTRYPOINT"], env=environment, cwd=image) as proxy:
        try:
            assert any(healthy() or time.sleep(0.5) for _ in range(60)), "it never became healthy"
        finally:
            proxy.terminate()
    assert proxy.returncode == 0, "it did not exit cleanly on SIGTERM"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        replay(Path(scratch))
    print("The Dockerfile's commands install, start, pass the health check and stop.")
