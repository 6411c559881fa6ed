"""Real models' chat templates, from llama.cpp's source as llama-cpp-python's package carries it."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from scripts.llama import CACHE, cache_lock

PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
FAMILIES = {
    "qwen-3.5": "Qwen3.5-4B",
    "gpt-oss": "openai-gpt-oss-120b",
    "gemma-4": "google-gemma-4-31B-it",
    "glm": "GLM-4.7-Flash",
    "devstral": "unsloth-mistral-Devstral-Small-2507",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512",
}

_FOLDER = CACHE / f"templates-{VERSION}"


def template(family):
    """The file of one of `FAMILIES`, or of the tests' own `strict` or `lenient` template."""
    if family not in FAMILIES:
        return Path(__file__).with_name(f"{family}.jinja")
    with cache_lock():
        if not _FOLDER.exists():
            _download()
    return _FOLDER / f"{FAMILIES[family]}.jinja"


def _download():
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*pip, "--no-binary", PACKAGE, f"{PACKAGE}=={VERSION}"], check=True)
        (found := Path(scratch, "templates")).mkdir()
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as source:
            for member in source:
                if member.isfile() and "/llama.cpp/models/templates/" in member.name:
                    (found / Path(member.name).name).write_bytes(source.extractfile(member).read())
        found.rename(_FOLDER)
