"""Token ids, and the example that trains low-rank adapters on them."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import ROOT
from torch import nn

import fedsys
from fedsys.models import Model

LARGE = 2**24 + 1  # which float32 cannot hold


class Parity(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.readout = nn.Embedding(2, 4), nn.Linear(4, 2)

    def forward(self, ids):
        assert ids.dtype == torch.int64
        return self.readout(self.table(ids[:, 0] % 2))


class Own(Model):
    def build(self, task, encoder=None):
        assert task.tokens and task.input_shape == (3,)
        return Parity()


def run(settings=(), x=None):
    ids = LARGE + np.arange(120).reshape(40, 3)
    np.savez("ids.npz", x=ids if x is None else x, y=ids[:, 0] % 2)
    data = {"data.name": "folder", "data.path": "ids.npz", "data.axes": "NL", "model.name": Own}
    return fedsys.run("quickstart", data | {"rounds": 5} | dict(settings), engine="inprocess")


def test_ids_reach_the_model_exactly_in_training_counting_predicting_and_onnx(cli):
    result = run()
    assert result.metrics["accuracy"] == fedsys.evaluate(result)["accuracy"] == 1
    assert result.metrics["operations/multiply_accumulates"] == 8
    np.save("rows.npy", [[LARGE, 0, 0], [LARGE + 1, 0, 0]])
    lines = cli("predict", result.path, "rows.npy")[1].splitlines()[-2:]
    assert [line.split("\t")[:2] for line in lines] == [["rows.npy:0", "1"], ["rows.npy:1", "0"]]
    assert "token ids" in cli("predict", result.path, "ids.npz")[2]
    assert fedsys.export(result, "model.onnx")["accuracy"] == 1


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({}, np.ones((40, 3)), "token ids, which are integers"),
        ({}, -np.ones((40, 3), int), "integers from 0"),
        ({"train.flip": True}, None, "augmentation|for pictures"),
        ({"model.name": "spiking-mlp"}, None, "a model of your own"),
    ],
)
def test_what_would_spoil_them_is_refused(settings, x, message):
    with pytest.raises(fedsys.InputError, match=message):
        run(settings, x)


def test_the_example_trains_only_adapters_and_scores_as_transformers_does(monkeypatch):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = ["<|endoftext|>", *"abcdefghij"]
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("tiny")
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32, "initializer_range": 0.2}
    GPT2LMHeadModel(GPT2Config(vocab_size=11, **shape)).save_pretrained("tiny")
    cycle = words[1:] * 5
    Path("a.txt").write_text("\n\n".join(" ".join(cycle[n % 10 : n + 12]) for n in range(30)))

    monkeypatch.setenv("FEDSYS_PROJECT", str(ROOT / "examples"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    tiny = str(Path("tiny").resolve())
    settings = {"data.path": "a.txt", "data.tokenizer": tiny, "model.base": tiny, "workers": 1}
    example = ROOT / "examples" / "text_adapters.yaml"
    result = fedsys.run(example, settings | {"train.lr": 0.05}, engine="inprocess")
    first, *_, last = fedsys.table(result)
    assert last["perplexity"] < 0.9 * first["perplexity"]
    assert last["bytes_up"] < 1.5 * 3 * 4 * 4 * (16 + 48)

    from fedsys.experiment.resolution import resolve

    ids, counted = resolve(example, settings).load_data().test.tensors()
    labels = torch.cat([ids[:, :1], ids[:, 1:].masked_fill(counted == 0, -100)], 1)
    loss = fedsys.load(result)["gpt"](ids, labels=labels).loss
    assert last["log_likelihood"] == pytest.approx(-loss.item(), rel=1e-4)
    assert len(example.with_suffix(".py").read_text("utf-8").splitlines()) < 60
