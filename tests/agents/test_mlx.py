"""The real mlx-lm, which has no window and refuses nothing. On Linux it runs on the CPU."""

import os
import subprocess
import sys

import pytest
from huggingface_hub import snapshot_download

from scripts import llama
from scripts.make_gguf import REPO
from tests.support.client import run_command, until
from tests.support.conversations import TASK, tool_loop
from tests.support.doubles import Front

PACKAGES = ["mlx-lm==0.32.2", *(["mlx[cpu]"] if sys.platform == "linux" else [])]
HOME = llama.CACHE / "mlx"
MODEL = "default_model"  # its name for the one that it was started with


class MlxServer(llama.Server):
    def start(self):
        with llama.cache_lock():
            if not (HOME / "bin/mlx_lm.server").exists():
                subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
                subprocess.run([HOME / "bin/pip", "install", "-q", *PACKAGES], check=True)
            wanted = ["*config.json", "tokenizer.json", "model.safetensors"]
            model = snapshot_download(REPO, allow_patterns=wanted)
        command = [str(HOME / "bin/mlx_lm.server"), "--model", model, "--port", str(self._port)]
        self._launch(command, os.environ | {"HF_HUB_OFFLINE": "1"}, "/health")
        return self


@pytest.fixture(scope="module")
def real(request):
    if not request.config.getoption("--agents"):
        pytest.skip("mlx-lm runs on request: scripts/test --agents tests/agents/test_mlx.py")
    started = MlxServer().start()
    yield started
    started.stop()


async def test_by_default_the_user_is_told_that_nothing_is_trimmed(real, start_proxy):
    proxy = start_proxy(real)
    assert (await proxy.chat("Hello", model=MODEL)).assert_answered().ceiling is None
    await until(lambda: "nothing is trimmed" in proxy.process.log_text())
    assert "--max-window" in (await proxy.get("/_proxy/")).body.decode()
    code, _, err = await run_command("check", "--backend", real.url)
    assert (code, "nothing is trimmed" in err, "--max-window" in err) == (1, True, True)


@pytest.mark.parametrize("stream", [False, True])
async def test_with_max_window_a_long_prompt_is_trimmed(real, serve, start_proxy, stream):
    tap = await serve(Front(real.url))
    proxy = start_proxy(tap, max_window=1024, usage="backend")
    usage = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply = (await proxy.chat(tool_loop(), model=MODEL, **usage)).assert_answered()
    read = (reply.events[-1] if stream else reply.json)["usage"]["prompt_tokens"]
    assert read <= reply.ceiling == 896 and reply.trimmed["before"] > 5000
    assert TASK.encode() in tap.sends[-1].body
