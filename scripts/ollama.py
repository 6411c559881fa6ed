"""A real Ollama for the tests and the benchmarks, with a scratch home and models folder."""

import hashlib
import json
import tempfile
import urllib.request
from pathlib import Path

from scripts.llama import DIRECT, Server, find_program

# ChatML with tools and reasoning. The test models' own template shows neither.
TEMPLATE = """{{- if .Tools }}<|im_start|>system
<tools>
{{ range .Tools }}{{ json . }}
{{ end }}</tools><|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""


def find_server() -> str:
    return find_program("ollama", "ollama")


class OllamaServer(Server):
    """Its models last for as long as this object, however often it is started."""

    def __init__(self, port: int | None = None) -> None:
        super().__init__(port)
        self._home = tempfile.TemporaryDirectory()
        self._uploaded: set[str] = set()

    def start(self, window: int, **variables: str) -> "OllamaServer":
        environment = {
            "HOME": self._home.name,
            "OLLAMA_MODELS": str(Path(self._home.name, "models")),
            "OLLAMA_HOST": f"127.0.0.1:{self._port}",
            "OLLAMA_CONTEXT_LENGTH": str(window),
            "OLLAMA_NO_CLOUD": "1",
        }
        self._launch([find_server(), "serve"], environment | variables, "/api/version")
        return self

    def derive(self, name: str, **fields: str) -> None:
        """Create a model like `tiny`, with another `template` or `renderer`."""
        model = {"model": name, "from": "tiny", "stream": False, **fields}
        self._post("/api/create", json.dumps(model).encode())

    def create(self, name: str, gguf: Path, system: str = "", **parameters: int) -> "OllamaServer":
        weights = gguf.read_bytes()
        digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
        if digest not in self._uploaded:  # it hangs up on a second upload
            self._post(f"/api/blobs/{digest}", weights)
            self._uploaded.add(digest)
        model = {
            "model": name,
            "files": {gguf.name: digest},
            "template": TEMPLATE,
            "system": system,
            "parameters": {"num_thread": 1, **parameters},
            "stream": False,
        }
        self._post("/api/create", json.dumps(model).encode())
        return self

    def _post(self, path: str, body: bytes) -> None:
        DIRECT.open(urllib.request.Request(self.url + path, body), timeout=60).close()
