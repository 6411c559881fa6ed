import asyncio

import pytest

from scripts.llama import free_port
from tests.support.client import PATHS, run_command
from tests.support.doubles import Skein, Swap, answering, streaming


async def check(backend, *flags):
    return await run_command("check", "--backend", getattr(backend, "url", backend), *flags)


async def test_it_passes_on_a_real_llama_server(server):
    code, out, _ = await check(server.url.removeprefix("http://") + "/v1/")
    assert code == 0
    for said in (
        "is llama-server.",
        "window 2048 (from model list)",
        "400 exceed_context_size_error",
        "before=",
    ):
        assert said in out


async def test_it_passes_on_llama_skein_and_loads_only_the_named_model(skein):
    skein.key = "sesame"
    code, out, _ = await check(skein, "--model", "org/tiny:q4", "--api-key", "sesame")
    assert (code, skein.loads) == (0, ["org/tiny:q4"])
    for said in (
        "is llama-skein.",
        "other: not running, max_safe_ctx 1628 (from fit)",
        "header 1628",
        "413 exceed",
    ):
        assert said in out


async def test_it_shows_progress_while_a_model_loads(serve, server):
    async def slow(request, call):
        if not swap.loaded:
            await asyncio.sleep(5.5)

    swap = await serve(Swap(server.url))
    swap.hooks[PATHS["chat"]] = slow
    code, out, _ = await check(swap, "--model", "tiny-alias")
    assert (code, "waiting for the model to load" in out) == (0, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"error_type": "too_long"},
            "should get type 'exceed_context_size_error', but got status 413, type 'too_long'",
        ),
        ({"header": "X-Max-Ctx"}, "no usable X-Skein-Max-Safe-Ctx header"),
        ({"key": "sesame"}, "--api-key"),
        ({"loaded": None}, "Name one to load with --model"),
        (
            {"hooks": {PATHS["chat"]: answering(507, {"error": "no memory"})}},
            "status 507, 'no memory'",
        ),
        ({"hooks": {PATHS["chat"]: streaming(b":", cut=True)}}, "no usable answer"),
    ],
)
async def test_it_fails_with_the_cause(serve, server, change, cause):
    skein = await serve(Skein(server.url, 2048, 1628))
    vars(skein).update({"loaded": "tiny", **change})
    code, _, err = await check(skein)
    assert (code, cause in err, err.count("\n"), skein.loads) == (1, True, 1, [])


async def test_it_fails_when_nothing_answers():
    code, _, err = await check(url := f"http://127.0.0.1:{free_port()}")
    assert (code, f"no usable answer from {url}: nothing accepts connections" in err) == (1, True)
