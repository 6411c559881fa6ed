"""What the backends for other servers make of their answers, and the counting that they rest on."""

import json
import random
import string
import uuid

import pytest

from skein_proxy.backends import KINDS
from skein_proxy.backends.estimate import at_least, at_most
from skein_proxy.backends.llama_skein import LlamaSkein
from skein_proxy.backends.ollama import Ollama, renders
from skein_proxy.backends.other import Other
from skein_proxy.backends.protocol import ErrorReply, Refusal
from skein_proxy.backends.visit import Visit
from skein_proxy.backends.vllm import Vllm
from skein_proxy.backends.vocabulary import LocalTokenizer, Vocabulary
from skein_proxy.http.events import read_error
from tests.support import wire
from tests.support.client import Client
from tests.support.conversations import DENSITIES
from tests.support.fake import CannedClient, catalog_of
from tests.support.servers import ROOT


def setback_in(kind, body, status=400):
    return kind().read_setback(ErrorReply(read_error(body.encode()), status, {}))


@pytest.mark.parametrize("kind", [Vllm, LlamaSkein, Other])
@pytest.mark.parametrize("name", ["chat", "messages", "responses", "characters"])
def test_vllms_recorded_refusals_give_no_figures(kind, name):
    body = wire.recorded(f"vllm/overflow-{name}")["body"]
    assert setback_in(kind, body) == Refusal("server", None, None)


def test_an_output_cap_above_vllms_window_is_no_overflow():
    assert setback_in(Vllm, wire.recorded("vllm/cap-over-window")["body"]) is None


def test_llama_servers_refusal_inside_an_error_of_ollamas():
    inner = {"type": "exceed_context_size_error", "n_prompt_tokens": 351, "n_ctx": 256}
    body = json.dumps({"error": {"message": json.dumps({"error": inner})}})
    assert setback_in(Ollama, body) == Refusal("server", 256, 351)
    assert setback_in(Ollama, '{"error": {"message": "model not found"}}', 404) is None


@pytest.mark.parametrize(
    ("version", "expected"), [("0.11.4", False), ("0.24.0", True), ("1.0.0-rc1", True), ("", False)]
)
def test_only_an_ollama_that_renders_is_asked_to(version, expected):
    assert renders(version) == expected


async def looked_up(name, routes):
    client = CannedClient({path: json.dumps(body) for path, body in routes.items()})
    visit = Visit(catalog_of(client, KINDS), name, {})
    await visit.refresh()
    return visit.backend.name, visit.limits.values[0]


async def test_an_adapter_in_vllm_has_its_parents_window():
    listing = json.loads(wire.recorded("vllm/models")["body"])
    listing["data"].append({"id": "lora", "parent": "tiny", "max_model_len": None})
    assert await looked_up("lora", {"/v1/models": listing}) == ("vLLM", 2048)


@pytest.mark.parametrize(
    ("name", "window"), [("a", 8192), ("a:2", 4096), ("b", None), ("gpt-4", 4096)]
)
async def test_lm_studio_has_a_window_for_each_instance(name, window):
    def loaded(**windows):
        return [{"id": id_, "config": {"context_length": size}} for id_, size in windows.items()]

    models = [
        {"key": "a", "type": "llm", "loaded_instances": loaded(**{"a": 8192, "a:2": 4096})},
        {"key": "b", "type": "llm", "loaded_instances": [], "max_context_length": 32768},
        {"key": "e", "type": "embedding", "loaded_instances": loaded(e=512)},
    ]
    routes = {"/v1/models": {"data": []}, "/api/v1/models": {"models": models}}
    assert await looked_up(name, routes) == ("LM Studio", window)


def test_a_sentencepiece_vocabulary_joins_by_score_and_falls_back_to_bytes():
    scores = {"a": 0, "b": 0, "c": 0, "\u2581": 0, "中": 0, "ab": -3, "bc": -1, "\u2581ab": -4}
    tokens, types = ["<s>", *scores], [3] + [1] * len(scores)
    tokenizer = LocalTokenizer(Vocabulary("llama", "", tokens, types, [0, *scores.values()]))
    # The last character shares its first two bytes with the one before it, and is no token.
    assert tokenizer.count(["", " ab", " abc", "<s>ab", "中", "丮"]) == [0, 1, 3, 2, 1, 3]
    assert tokenizer.count(["b" * 2_000_000]) == [2_000_000]


@pytest.mark.parametrize("vocabulary", [Vocabulary(), Vocabulary("t5", "", ["a"], [1])])
def test_other_vocabularies_are_declined(vocabulary):
    with pytest.raises(ValueError):
        LocalTokenizer(vocabulary)


def drawn(characters):
    return "".join(random.Random(0).choices(characters, k=3000))


TEXTS = {
    **{name: make(1500, 1) for name, make in DENSITIES.items()},
    "code": (ROOT / "proxy/skein_proxy/fit/fitter.py").read_text(),
    "manual": (ROOT / "README.md").read_text(),
    "hexadecimal": drawn("0123456789abcdef"),
    "numbers": drawn("0123456789 ,."),
    "letters": drawn(string.ascii_lowercase),
    "capitals": drawn(string.ascii_uppercase),
    "marks": drawn(string.punctuation),
    "ids": "\n".join(str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(80)),
    "rare characters": drawn([chr(code) for code in range(0x4E00, 0x9FA5)]),
}


@pytest.mark.parametrize("kind", TEXTS)
async def test_the_extremes_hold_a_real_count_between_them(http, server, kind):
    text = TEXTS[kind]
    tokens = len(
        (await Client(http, server.url).post("/tokenize", {"content": text})).json["tokens"]
    )
    assert at_least(text) <= tokens <= at_most(text) * 1.05
