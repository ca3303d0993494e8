"""Tiny models with random weights. `tools/check_models.py` checks the pretrained ones."""

import re
import subprocess
import sys

import pytest
import torch
import transformers

import fusewright as fw
from examples import embeddings, fine_tuning, two_ranks
from tools import check_models

SIZES = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXT = SIZES | {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": None}
CONFIGS = {
    "llama": TEXT | {"intermediate_size": 24, "num_key_value_heads": 1},
    "t5": TEXT | {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 1},
    "dinov2": SIZES | {"image_size": 28},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
}


def tiny(architecture, options, kind=transformers.AutoModel):
    return kind.from_config(transformers.AutoConfig.for_model(architecture, **options)).eval()


def tiny_bert(kind):
    return tiny("bert", TEXT | {"intermediate_size": 24}, kind)


@pytest.mark.parametrize("architecture", CONFIGS)
def test_outputs_and_gradients_match_eager(architecture):
    model, before = tiny(architecture, CONFIGS[architecture]), fw.stats().kernel_runs
    assert max(check_models.errors(model, check_models.inputs_for(model, 6))) < 1e-4
    assert fw.stats().kernel_runs > before


def test_generate_gives_eagers_tokens():
    model = tiny("gpt2", TEXT | {"initializer_range": 1.0}, transformers.AutoModelForCausalLM)
    before = fw.stats().kernel_runs
    assert check_models.generates_alike(model, torch.tensor([[3, 14, 15, 9]]), 8)
    assert fw.stats().kernel_runs > before


def test_the_embeddings_example(capsys):
    def tokenize(texts):
        mask = torch.arange(9) < torch.arange(4, 4 + len(texts))[:, None]
        return {"input_ids": torch.randint(50, mask.shape), "attention_mask": mask.long()}

    embeddings.search(tiny_bert(transformers.AutoModel), tokenize, "A query")
    assert all(map(capsys.readouterr().out.count, embeddings.SENTENCES))


def test_the_fine_tuning_example(capsys):
    batch = {"input_ids": torch.randint(50, (4, 7)), "labels": torch.tensor([0, 1, 1, 0])}
    fine_tuning.compare(tiny_bert(transformers.AutoModelForSequenceClassification), batch, 4)
    losses = re.findall(r" (\d\.\d{4})\n", capsys.readouterr().out)
    assert len(losses) == 4 and losses[-1] < losses[0]


def test_two_ranks_match_one_process():
    result = subprocess.run([sys.executable, two_ranks.__file__], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = re.findall(r"Rank (\d): (\w+) matches one process, in [1-9]", result.stdout)
    assert sorted(lines) == [(x, y) for x in "01" for y in ("data_parallel", "tensor_parallel")]
