"""Write a GGUF model that a real llama-server can load, for the demo, the tests and the benchmarks.

    make_gguf.py real OUT.gguf   SmolLM2-135M-Instruct itself: it answers in English
    make_gguf.py tiny OUT.gguf   the same tokenizer on one small random layer: it says a few random
                                 words, fast; counts, errors and the prompt cache are real
    make_gguf.py hybrid OUT.gguf the tiny one with a recurrent layer too, so that the server can
                                 resume it only from a checkpoint, as it does Qwen 3.5

SmolLM2 is by Hugging Face (HuggingFaceTB), under the Apache 2.0 licence. Needs the `demo` extra.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 262144,
}
Tensors = Iterator[tuple[str, np.ndarray]]


def hub_json(name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(REPO, name)).read_text(encoding="utf-8"))


def real_tensors(config: dict[str, Any]) -> Tensors:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(hf_hub_download(REPO, "model.safetensors")).items():
        weight = weight.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates adjacent pairs; the checkpoint stores the two halves apart.
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            weight = (
                weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        yield names.get_name(name, try_suffixes=(".weight",)), weight


def tiny_tensors(config: dict[str, Any]) -> Tensors:
    rng, width = np.random.default_rng(0), config["hidden_size"]
    embedding = rng.normal(0, 0.02, (config["vocab_size"], width)).astype(np.float32)
    embedding[:, 0] = 1
    yield "token_embd.weight", embedding
    # Random tokens include broken UTF-8, which llama-server answers with a 500. The constant
    # dimension above lets the output favour a few plain words and the end token instead.
    vocab = hub_json("tokenizer.json")["model"]["vocab"]
    words = [id_ for token, id_ in vocab.items() if re.fullmatch("\u0120[a-z]{4}", token)][:15]
    output = np.zeros_like(embedding)
    output[[*words, config["eos_token_id"]], 0] = 5
    yield "output.weight", output
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        yield f"{name}.weight", np.ones(width, np.float32)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        yield f"blk.0.{name}.weight", rng.normal(0, 0.02, (width, width)).astype(np.float32)


def hybrid_tensors(config: dict[str, Any]) -> Tensors:
    """The tiny model with a recurrent layer first, as LFM2 has. Its state cannot be wound back."""
    rng, width = np.random.default_rng(1), config["hidden_size"]
    for name, weight in tiny_tensors(config):
        yield name.replace("blk.0", "blk.1").replace("output_norm", "token_embd_norm"), weight
    for name in ("0.attn_norm", "0.ffn_norm", "1.attn_q_norm", "1.attn_k_norm"):
        yield f"blk.{name}.weight", np.ones(width, np.float32)
    shapes = {"shortconv.conv": (width, 3), "shortconv.in_proj": (3 * width, width)}
    for name in ("ffn_gate", "ffn_up", "ffn_down", "shortconv.out_proj", *shapes):
        weight = rng.normal(0, 0.02, shapes.get(name, (width, width)))
        yield f"blk.0.{name}.weight", weight.astype(np.float32)


KINDS = {"real": real_tensors, "tiny": tiny_tensors, "hybrid": hybrid_tensors}


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = hub_json("tokenizer.json")
    vocab = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types(
        [
            gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL
            for i in range(len(vocab))
        ]
    )
    writer.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(hub_json("tokenizer_config.json")["chat_template"])


def main(kind: str, out: str) -> None:
    config = hub_json("config.json") | ({} if kind == "real" else TINY)
    writer = gguf.GGUFWriter(out, "lfm2" if kind == "hybrid" else "llama")
    if kind == "hybrid":
        config |= {"num_hidden_layers": 2, "num_key_value_heads": [0, 1]}
        writer.add_shortconv_l_cache(3)
    writer.add_name(kind)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, config)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weight in KINDS[kind](config):
        if weight.ndim == 2 and weight.shape[1] % 32 == 0:
            writer.add_tensor(name, gguf.quants.quantize(weight, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in KINDS:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
