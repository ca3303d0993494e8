"""Check pretrained models, compiled, against eager PyTorch.

    pip install '.[test]'
    python tools/check_models.py [MODEL ...]

Each model's output and gradients are compared, and distilgpt2 must generate eager's tokens.
The first run downloads about 1.2 GB. `tests/torch_backend/test_models.py` makes the same checks on
tiny models with random weights.
"""

import os
import sys
import tempfile

import torch
import transformers

import fusewright as fw

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "facebook/dinov2-small",
    "microsoft/resnet-50",
    "google-t5/t5-small",
    "openai/whisper-tiny",
]
WRITER = "distilbert/distilgpt2"
TOLERANCE = 1e-3
"""Of the largest element."""


def inputs_for(model, length):
    config, generator = model.config, torch.Generator().manual_seed(0)

    def tokens():
        return torch.randint(min(config.vocab_size, 1000), (2, length), generator=generator)

    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, 7 * length, 7 * length, generator=generator)}
    inputs = {"decoder_input_ids": tokens()} if config.is_encoder_decoder else {}
    if model.main_input_name == "input_features":
        shape = 2, config.num_mel_bins, 2 * config.max_source_positions
        return inputs | {"input_features": torch.randn(shape, generator=generator)}
    mask = torch.arange(length) < torch.tensor([[length], [length - 3]])
    return inputs | {"input_ids": tokens(), "attention_mask": mask.long()}


def output_and_gradient(model, inputs):
    output = model(**inputs).last_hidden_state
    weights = [x for x in model.parameters() if x.requires_grad]
    gradients = torch.autograd.grad(output.sin().mean(), weights, materialize_grads=True)
    return output.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def errors(model, inputs):
    """Those of the output and of the gradient, each as a share of its largest element."""
    compiled = output_and_gradient(torch.compile(model, backend="fusewright"), inputs)
    pairs = zip(compiled, output_and_gradient(model, inputs), strict=True)
    return [float((got - want).abs().max() / want.abs().max()) for got, want in pairs]


def generates_alike(model, prompt, count):
    options = {"max_new_tokens": count, "do_sample": False, "pad_token_id": 0}
    options["attention_mask"] = torch.ones_like(prompt)
    expected = model.generate(prompt, **options)
    model.forward = torch.compile(model.forward, backend="fusewright")
    return torch.equal(model.generate(prompt, **options), expected)


def main(names):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = True
    for name in names:
        torch.compiler.reset()
        before = fw.stats().kernel_runs
        model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        output, gradient = errors(model, inputs_for(model, 32))
        runs = fw.stats().kernel_runs - before
        passed &= output < TOLERANCE and gradient < TOLERANCE and runs > 0
        print(f"{name}: output {output:.1e}, gradient {gradient:.1e}, {runs} kernel runs")
        if name == WRITER:
            model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            prompt = tokenizer("A compiler turns a program into", return_tensors="pt").input_ids
            passed &= (is_alike := generates_alike(model, prompt, 30))
            print(f"{name}: generates {'the same' if is_alike else 'OTHER'} tokens")
    return 0 if passed else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        sys.exit(main(sys.argv[1:] or MODELS))
