"""The GPT-2 example, and another common way to write the model, on tiny random weights."""

import numpy as np
import pytest

from examples import gpt2
from fusewright.frontends.numpy import jit
from fusewright.runtime.stats import stats

WIDTH, HEADS, VOCABULARY = 12, 3, 50


@pytest.fixture(scope="module")
def model():
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (16, WIDTH)}
    layers = {"ln_f": (WIDTH,)}
    for block in ("h.0", "h.1"):
        layers |= {
            f"{block}.ln_1": (WIDTH,),
            f"{block}.ln_2": (WIDTH,),
            f"{block}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"{block}.attn.c_proj": (WIDTH, WIDTH),
            f"{block}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"{block}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    tensors = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    return gpt2.nest({f"transformer.{name}": tensor for name, tensor in tensors.items()})


def by_heads(tokens, model, head_count):
    """One block, with a Python loop over the heads and an additive mask."""
    x = model["wte"]["weight"][tokens] + model["wpe"]["weight"][range(len(tokens))]
    attention = model["h"][0]["attn"]
    parts = np.split(gpt2.linear(x, **attention["c_attn"]), 3, axis=-1)
    mask = (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
    heads = [
        gpt2.softmax(q @ k.T / np.sqrt(q.shape[-1]) + mask) @ v
        for q, k, v in zip(*(np.split(part, head_count, axis=-1) for part in parts), strict=True)
    ]
    return gpt2.linear(np.hstack(heads), **attention["c_proj"]) @ model["wte"]["weight"].T


@pytest.mark.parametrize("container", [list, np.array])
@pytest.mark.parametrize("fn", [gpt2.next_token_logits.__wrapped__, by_heads])
def test_one_program_serves_every_length(model, fn, container):
    compiled = jit(fn, strict=True)
    for length in (2, 3, 4, 12, 13):
        tokens = container([7 * position % VOCABULARY for position in range(length)])
        got, expected = compiled(tokens, model, HEADS), fn(tokens, model, HEADS)
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
    assert len(compiled._programs._by_key) == 1


def test_generation_matches_numpy_and_compiles_only_for_the_first_token(model, monkeypatch):
    tokens = gpt2.generate([1, 2, 3], model, HEADS, 8)
    first = next(tokens)
    compilations = stats().compilations
    got = [first, *tokens]
    assert stats().compilations == compilations
    monkeypatch.setattr(gpt2, "next_token_logits", gpt2.next_token_logits.__wrapped__)
    assert got == list(gpt2.generate([1, 2, 3], model, HEADS, 8))
