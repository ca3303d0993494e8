"""GPT-2 in plain NumPy. `@fw.jit` is the only change.

    pip install ".[examples]"
    python examples/gpt2.py "Alan Turing theorized that computers would one day become"

The first run downloads distilgpt2 (about 350 MB). With FUSEWRIGHT_DISABLE=1 the text is the same.
The table on standard error shows that a longer sequence is traced again but compiles nothing.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import fusewright as fw

MODEL = "distilbert/distilgpt2"


def gelu(x):
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layer_norm(x, weight, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias


def linear(x, weight, bias):
    return x @ weight + bias


def attention(x, c_attn, c_proj, head_count):
    length = len(x)
    q, k, v = (
        part.reshape(length, head_count, -1).transpose(1, 0, 2)
        for part in np.split(linear(x, **c_attn), 3, axis=-1)
    )
    scores = q @ k.transpose(0, 2, 1) / q.shape[-1] ** 0.5
    weights = softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf))
    return linear((weights @ v).transpose(1, 0, 2).reshape(x.shape), **c_proj)


def feed_forward(x, c_fc, c_proj):
    return linear(gelu(linear(x, **c_fc)), **c_proj)


@fw.jit
def next_token_logits(tokens, model, head_count):
    embeddings = model["wte"]["weight"]
    x = embeddings[tokens] + model["wpe"]["weight"][: len(tokens)]
    for block in model["h"]:
        attn = block["attn"]
        x = x + attention(
            layer_norm(x, **block["ln_1"]), attn["c_attn"], attn["c_proj"], head_count
        )
        x = x + feed_forward(layer_norm(x, **block["ln_2"]), **block["mlp"])
    return embeddings @ layer_norm(x[-1], **model["ln_f"])


def generate(prompt, model, head_count, count):
    """Yield the `count` most likely tokens after `prompt`, one at a time."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(next_token_logits(np.array(tokens), model, head_count).argmax()))
        yield tokens[-1]


def nest(tensors):
    """Turn {"transformer.h.0.ln_1.bias": b} into {"h": [{"ln_1": {"bias": b}}]}."""
    model = {}
    for name, tensor in tensors.items():
        *path, leaf = name.removeprefix("transformer.").split(".")
        node = model
        for key in path:
            node = node.setdefault(key, {})
        node[leaf] = tensor
    model["h"] = [model["h"][key] for key in sorted(model["h"], key=int)]
    return model


def download():
    """Return the weights, the configuration and the tokenizer."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on, only the compiled form encodes.
        tokenizer = tokenizer.compile()
    return nest(load_file(hf_hub_download(MODEL, "model.safetensors"))), config, tokenizer


def main():
    parser = argparse.ArgumentParser(description="Continue a prompt with distilgpt2, greedily.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn about compilers is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to generate")
    options = parser.parse_args()

    model, config, tokenizer = download()
    tokens = tokenizer.encode(options.prompt).ids
    if not 0 < len(tokens) <= config["n_positions"] - options.tokens:
        parser.error(f"give a prompt, and at most {config['n_positions']} tokens in all")

    print("length      ms  kernels compiled", file=sys.stderr)
    start, compiled = time.perf_counter(), 0
    for token in generate(tokens, model, config["n_head"], options.tokens):
        now, total = time.perf_counter(), fw.stats().compilations
        print(f"{len(tokens):6} {1e3 * (now - start):7.0f} {total - compiled:17}", file=sys.stderr)
        start, compiled = now, total
        tokens.append(token)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
