"""Fine-tunes all-MiniLM-L6-v2 to tell praise from complaint, in eager and compiled.

    pip install ".[examples]"
    python examples/fine_tuning.py [STEPS]

The forward pass, the backward pass and the AdamW step are all compiled. Dropout is off, because
compiled code draws other random numbers than eager, and the two losses should be comparable.
"""

import copy
import sys
import time

import torch
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "meal", "hotel room", "lecture"]
VERDICTS = {"wonderful": 1, "a real delight": 1, "dreadful": 0, "a waste of money": 0}


def train(model, batch, steps, prepare):
    """The loss at each step, and the least time that one took."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    forward, update = prepare(model), prepare(optimizer.step)
    losses, best = [], float("inf")
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = forward(**batch).loss
        loss.backward()
        update()
        losses.append(loss.item())
        best = min(best, time.perf_counter() - start)
    return losses, best


def compare(model, batch, steps):
    expected, slow = train(copy.deepcopy(model), batch, steps, lambda f: f)
    losses, fast = train(model, batch, steps, torch.compile(backend="fusewright"))
    print("step   eager  compiled")
    for step, (one, other) in enumerate(zip(expected, losses, strict=True), 1):
        print(f"{step:4}  {one:.4f}    {other:.4f}")
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=1e-4)
    print(f"A step takes {1e3 * slow:.0f} ms in eager and {1e3 * fast:.0f} ms compiled.")


def main(steps=12):
    torch.manual_seed(0)
    texts = [f"The {thing} was {verdict}." for thing in THINGS for verdict in VERDICTS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    batch = dict(tokenizer(texts, padding=True, return_tensors="pt"))
    batch["labels"] = torch.tensor([*VERDICTS.values()] * len(THINGS))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
    compare(model.eval(), batch, steps)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
