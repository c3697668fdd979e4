"""Clients teach a language model their text, through low-rank adapters. See text_adapters.yaml."""

from pydoc_data.topics import topics  # Python's language reference, for want of a data.path

import numpy as np
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from fedsys import data, models, tasks


class Text(data.Data):
    tokenizer: str = "distilbert/distilgpt2"

    def arrays(self) -> dict[str, np.ndarray]:
        """Each paragraph's first 32 tokens. The targets say which of them are no padding."""
        text = self.path.read_text("utf-8-sig") if self.path else "\n\n".join(topics.values())
        paragraphs = sorted({" ".join(p.split()) for p in text.split("\n\n") if len(p.split()) > 8})
        tokenizer = AutoTokenizer.from_pretrained(self.tokenizer, pad_token="<|endoftext|>")
        rows = tokenizer(paragraphs, padding="max_length", truncation=True, max_length=32)
        return {"x": np.array(rows["input_ids"]), "y": np.array(rows["attention_mask"])[:, 1:]}


class Reader(nn.ModuleDict):
    def forward(self, ids: Tensor) -> Tensor:
        """The surprise, -log p, at each token after the first."""
        logits = self["gpt"](ids, use_cache=False).logits[:, :-1]
        return -logits.log_softmax(2).gather(2, ids[:, 1:, None])[..., 0]


class Adapted(models.Model):
    base: str = "distilbert/distilgpt2"

    def build(self, task: models.Task, encoder: object = None) -> nn.Module:
        adapters = LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)
        gpt = AutoModelForCausalLM.from_pretrained(self.base)
        return Reader({"gpt": inject_adapter_in_model(adapters, gpt)})  # which freezes the rest


class NextToken(tasks.Objective):
    headline = "log_likelihood"
    targets = "any"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs * targets).sum(1) / targets.sum(1)

    def tally(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"surprise": (outputs * targets).sum(), "tokens": targets.sum()}

    def scores(self, tally: dict[str, Tensor]) -> dict[str, Tensor]:
        mean = tally["surprise"] / tally["tokens"]
        return {"log_likelihood": -mean, "perplexity": mean.exp()}
