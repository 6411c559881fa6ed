"""Prefixes, default ports, and look-ups that must leave a model alone."""

import subprocess
import sys

import pytest

from scripts import llama
from tests.support import wire
from tests.support.client import PATHS
from tests.support.conversations import request, tool_loop
from tests.support.doubles import Skein, Swap
from tests.support.namespace import LOOPBACK_ONLY
from tests.support.servers import ROOT, start_tiny


@pytest.fixture(scope="module")
def prefixed(has_llama):
    started = start_tiny(2048, "--api-prefix", "/llama", server=llama.LlamaServer("/llama"))
    yield started
    started.stop()


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize(("of_backend", "of_client"), [("", "/llama"), ("/llama/v1", "")])
async def test_an_api_prefix_in_either_url(prefixed, start_proxy, api, of_backend, of_client):
    proxy = start_proxy(prefixed.url + of_backend)
    reply = await proxy.post(of_client + PATHS[api], request(api, tool_loop()))
    assert (bool(reply.assert_answered(api).trimmed), reply.ceiling) == (True, 1792)
    assert await proxy.metric("retries_total") == 0
    assert (await proxy.get(f"{of_client}/v1/models")).json["data"][0]["context_length"] == 1792
    assert (await proxy.get("/_proxy/windows")).json["backend"]["kind"] == "llama-server"


@pytest.mark.parametrize("front", [Swap, lambda url: Skein(url, 2048, 1900)], ids=["swap", "skein"])
async def test_polling_keeps_no_model_loaded(serve, server, start_proxy, front):
    double = await serve(front(server.url))
    proxy = start_proxy(double)
    for name in ("tiny", "tiny-alias"):
        await proxy.chat(model=name)
    double.calls.clear()
    for _ in range(3):
        listed = (await proxy.get("/v1/models")).json["data"][0]
        assert (listed["context_length"], listed["context_verified"]) == (1792, True)
        await proxy.post("/_proxy/refresh", b"")
        await proxy.get("/_proxy/")
    assert not [path for path in double.extras if path.startswith("/upstream")]


async def test_a_size_typed_into_a_front_ends_config_is_not_verified(serve, server, start_proxy):
    recorded = wire.recorded("swap-models-declared-window")["body"]["data"][0]
    swap = await serve(Swap(server.url))
    plain = swap.listed
    swap.listed = lambda model: plain(model) | {"meta": recorded["meta"] | {"n_ctx": 131072}}
    proxy = start_proxy(swap)

    async def listed():
        entry = (await proxy.get("/v1/models")).json["data"][0]
        return entry["context_length"], entry["context_verified"]

    assert await listed() == (98304, False)
    reply = (await proxy.chat(tool_loop())).assert_answered()
    assert (reply.ceiling, reply.verified, await listed()) == (1792, "true", (1792, True))


async def test_truncation_disabled_does_not_turn_trimming_off(server, start_proxy):
    """VS Code's Copilot Chat sends it unasked, so it is no sign of the user's wish."""
    body = request("responses", tool_loop(), truncation="disabled")
    assert (await start_proxy(server).post("responses", body)).assert_answered("responses").trimmed


DEFAULT_PORTS = """
import http.server, json, subprocess, threading, urllib.request
from tests.support.servers import COMMAND, clean_environment

class Says(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % self.server.server_port)

def serve(port):
    server = http.server.HTTPServer(("127.0.0.1", port), Says)
    threading.Thread(target=server.serve_forever, daemon=True).start()

def ask(*flags):
    command = [COMMAND, "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=clean_environment()) as proxy:
        url = json.loads(proxy.stderr.readline())["url"]
        try:
            print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read().decode())
        except urllib.error.HTTPError as error:
            print(error.code)
        proxy.kill()

serve(9931)
ask()
ask("--backend", "8080")
serve(8080)
ask()
"""


def test_with_no_backend_named_port_9931_is_used_if_only_it_answers():
    if subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode:
        pytest.skip("default ports are tried only in a network namespace")
    command = [*LOOPBACK_ONLY, sys.executable, "-c", DEFAULT_PORTS]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert run.stdout.split() == ["9931", "502", "8080"], run.stderr
