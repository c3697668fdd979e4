"""Forgeries that carry a push, and look benign in all else to a rule with a memory."""

import math
from abc import abstractmethod
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from attacks.base import CollusiveAttack
from attacks.formulas import measure_spread
from fedsys.aggregation import mean
from fedsys.aggregation.geometry import layer_totals
from fedsys.parts.layout import Layout
from fedsys.updates.bits import largest

WATERMARK = 0.3  # the signatures' common part, in their own lengths
SIGNATURE = (0.25, 0.6)  # their least and greatest length, in benign distances from the mean
SAMPLED = 1 << 14  # so many columns are enough to tell a distance
FEWEST = 1024  # of each layer's weights are forged if κ allows, so that its totals can be set


class Cover(NamedTuple):
    """A round's forgeries before any push."""

    rows: Tensor
    centre: Tensor
    """The benign mean."""
    watermark: Tensor
    """A faint vector that is in every row, and in no benign update."""
    room: float
    """The length of a push that would make the rows as long as the median benign update."""


class Disguised(CollusiveAttack):
    """The benign mean on a fixed κ share of the weights, which Top-κ and EF21 pass on exactly.

    Each attacker adds a lasting signature, so that its past is as far from the rest as a benign
    client's. Each layer's Σ u and u·w are those of the benign mean.
    """

    sees: Literal["dense", "sent"] = "sent"
    """The benign updates before compression, or as they were sent."""
    memory: float = Field(0.99, gt=0, le=1)
    """ρ, the decay that the attackers expect of the rule's running means."""

    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        if len(benign) < 2:  # there is no spread to hide in
            return mean(benign)
        if "support" not in self.state:
            self.state["support"] = self._support(benign, kappa)
        cover = self._cover(benign, malicious)
        return cover.rows + self.push(benign, cover)

    @abstractmethod
    def push(self, benign: Tensor, cover: Cover) -> Tensor:
        """The d-vector that is added to every row of the cover."""

    def targets(self) -> list[int]:
        """The layers that the push needs whole."""
        return []

    def admitted(self, cover: Cover, push: Tensor) -> float:
        """The attackers' weight in the rule's result, where 1 is what a plain mean gives them."""
        step = self.defence(cover.rows + push).step
        found = (step - cover.centre) @ unit(cover.watermark)
        return float(found / (self.fraction * cover.watermark.norm()).clamp_min(1e-30))

    def levelled(self, rows: Tensor, wanted: Tensor | None = None) -> Tensor:
        """The nearest rows on the support whose `totals` are those `wanted`, or else zero.

        With B = (1, w) on the support: u ← u + (wanted - u·Bᵀ)·(B·Bᵀ)⁺·B
        """
        model, support = self.layout, self.state["support"]
        rows = rows * support
        gaps = (0 if wanted is None else wanted) - totals(rows, model)
        bases = torch.stack([support.to(rows), support * model.flat]).double()
        layers = zip(rows.split(model.sizes, -1), bases.split(model.sizes, 1), strict=True)
        for (part, basis), gap in zip(layers, gaps.unbind(-2), strict=True):
            products = (basis @ basis.T).nan_to_num(0, 0, 0)
            inverse = torch.linalg.pinv(products, rtol=1e-6, hermitian=True)
            part += (gap.double() @ inverse @ basis).to(part)
        return rows

    def summed(self, name: str, rows: Tensor) -> Tensor:
        """S ← ρ·S + row, for each row. They go by rank, which is by client if all are drawn."""
        keys = [f"{name}/{rank}" for rank in range(len(rows))]
        for key, row in zip(keys, rows, strict=True):
            self.state[key] = self.memory * self.state.get(key, 0) + row
        return torch.stack([self.state[key] for key in keys])

    def _support(self, benign: Tensor, kappa: float) -> Tensor:
        """Each layer's outermost weights, the targets, and then those that vary most."""
        model = self.layout
        scores = measure_spread(benign).float().clamp_min(1e-30)
        top = float(scores.max())
        fewest = min(FEWEST, kappa * model.size / (2 * len(model.sizes)))
        layers = zip(scores.split(model.sizes), model.flat.split(model.sizes), strict=True)
        for layer, (part, weights) in enumerate(layers):
            if layer in self.targets():
                part.fill_(2 * top)
            share = min(1, max(kappa / 5, fewest / len(part)))
            # Both ends: where w is much the same, only a long vector sets Σ u and u·w apart.
            oddness = (weights - weights.mean()).abs().float().clamp_min(1e-30)
            part[largest(oddness, share)] = 3 * top
        support = torch.zeros_like(scores, dtype=torch.bool)
        support[largest(scores, kappa)] = True
        return support

    def _cover(self, benign: Tensor, malicious: int) -> Cover:
        centre = mean(benign)
        patterns = self._signature_length(benign, centre) * self._patterns(malicious)
        # Cosines of an attacker's rank add up to zero, and change little if others are not drawn.
        ranks = torch.arange(malicious).to(centre)
        mixing = math.sqrt(2 / malicious) * torch.cos(
            math.pi * (ranks[:, None] + 0.5) * ranks / malicious
        )
        mixing[:, 0] = WATERMARK
        rows = self.levelled(centre + mixing @ patterns, totals(centre, self.layout))
        spare = benign.norm(dim=1).median() ** 2 - rows.norm(dim=1).max() ** 2
        return Cover(rows, centre, WATERMARK * patterns[0], float(spare.clamp_min(0).sqrt()))

    def _patterns(self, count: int) -> Tensor:
        """Random unit vectors on the support, which stay the same."""
        for number in range(count):
            if f"pattern/{number}" not in self.state:
                draw = torch.empty_like(self.layout.flat).normal_(generator=self.generator)
                self.state[f"pattern/{number}"] = unit(draw * self._aside())
        return torch.stack([self.state[f"pattern/{number}"] for number in range(count)])

    def _aside(self) -> Tensor:
        """The support outside the targets, if any: there a push cannot cancel the watermark."""
        aside = self.state["support"].clone()
        for layer in self.targets():
            aside.split(self.layout.sizes)[layer].fill_(False)
        return aside if aside.any() else self.state["support"]

    def _signature_length(self, benign: Tensor, centre: Tensor) -> Tensor:
        """The length a whose running mean comes to the benign running means' distance from theirs.

        With sums that decay by ρ, that is  a = median ‖Σ (u - μ)‖ - ρ·Σ a.
        """
        stride = max(1, len(centre) // SAMPLED)
        deviations = (benign[:, ::stride] - centre[::stride]) * math.sqrt(stride)
        sums = self.summed("past", deviations)
        worn = self.memory * self.state.get("worn", centre.new_zeros(()))
        least, most = (share * deviations.norm(dim=1).median() for share in SIGNATURE)
        length = (sums.norm(dim=1).median() - worn).clamp(least, most)
        self.state["worn"] = worn + length
        return length


class Paced(Disguised):
    """It keeps up a push that shifts and grows no layer, as hard as the rule still lets in."""

    admission: float = Field(0.7, gt=0, le=2)
    """The weight that the attackers want to keep, as a share of what a plain mean gives them."""

    @abstractmethod
    def aim(self, benign: Tensor) -> Tensor:
        """The direction in which the weights are to go."""

    def push(self, benign: Tensor, cover: Cover) -> Tensor:
        # Not the most damage now: that would fill the rule's memory, and shut them out for long.
        longest = cover.room * unit(self.levelled(self.aim(benign)))
        pace = min(1, 1.5 * float(self.state.get("pace", 1)))
        for _ in range(2):
            if self.admitted(cover, pace * longest) >= self.admission:
                break
            pace /= 2
        self.state["pace"] = torch.tensor(max(pace, 0.05))
        return pace * longest


def totals(updates: Tensor, model: Layout) -> Tensor:
    return layer_totals(updates, model.flat, model.sizes)


def unit(vector: Tensor) -> Tensor:
    return vector / vector.norm().clamp_min(1e-30)
