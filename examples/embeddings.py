"""Sentence embeddings with all-MiniLM-L6-v2. `torch.compile` is the only change.

    pip install ".[examples]"
    python examples/embeddings.py "How do I make my model faster?"

The first run downloads the model (about 90 MB). One compilation serves every batch and length.
"""

import sys
import timeit

import torch
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Fusing operations saves trips to memory, so a network runs in less time.",
    "The soup needs more salt and another hour on the stove.",
    "Trains to the coast leave twice a day in winter.",
    "She tuned the violin before the concert began.",
    "A compiler turns source code into machine code.",
]


@torch.no_grad()
def embed(model, tokens):
    """The mean of each sentence's token vectors, scaled to length 1."""
    vectors = model(**tokens).last_hidden_state * tokens["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize(vectors.sum(1), dim=-1)


def search(model, tokenize, query):
    compiled = torch.compile(embed, backend="fusewright", dynamic=True)
    tokens = tokenize([query, *SENTENCES])
    vectors = compiled(model, tokens)
    torch.testing.assert_close(vectors, embed(model, tokens))
    scores = (vectors[1:] @ vectors[0]).tolist()
    for score, sentence in sorted(zip(scores, SENTENCES, strict=True), reverse=True):
        print(f"{score:6.2f}  {sentence}")
    slow, fast = (
        min(timeit.repeat(lambda f=f: f(model, tokens), number=1, repeat=20))
        for f in (embed, compiled)
    )
    print(f"A batch takes {1e3 * slow:.1f} ms in eager and {1e3 * fast:.1f} ms compiled.")


def main(query="How do I make my model faster?"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL).eval()
    search(model, lambda texts: dict(tokenizer(texts, padding=True, return_tensors="pt")), query)


if __name__ == "__main__":
    main(*sys.argv[1:])
