"""Attacks on a rule that clips and remembers each layer by itself, and hears the server."""

from abc import abstractmethod
from itertools import accumulate
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from attacks.disguise import Cover, Disguised, totals, unit
from attacks.layers import (
    collapse_layer,
    find_inputs,
    list_synapses,
    place,
    turn_layer,
    view_matrix,
)
from fedsys.aggregation import mean

TINY = 1e-12
WHOLE = 0.7  # at most so much of what may be sent goes to forging the first layers whole
SIGNATURE = 0.5  # its greatest length, in clipping radii
AMONG = 0.3  # the quantile of the benign distances that is the median once the attackers count
SHUT_OUT = 0.3  # a weight that counts as none, as a share of what a plain mean gives them


class Cycling(Disguised):
    """They push the first layers while they are let in, and take it back while they are not.

    A running mean counts what was sent, and the model only what was let in. So once their record
    begins to cost them weight, they raise a flag to be shut out, clear the record, and lower it.
    """

    admission: float = Field(0.8, gt=0, le=2)
    """The weight that the attackers want to keep, as a share of what a plain mean gives them."""
    rest: NonNegativeInt = 4
    """The rounds for which they grow the other layers, so as to be shut out. 0 is never."""

    @abstractmethod
    def aim(self, benign: Tensor, layer: int) -> Tensor:
        """The change that they want in a target's weights, with a row for each neuron."""

    def targets(self) -> list[int]:
        return self.state["targets"].tolist()

    def push(self, benign: Tensor, cover: Cover) -> Tensor:
        model, targets, malicious = self.layout, self.targets(), len(cover.rows)
        radii = self._find_radii(benign, malicious)
        owed = self.memory * self.state.get("owed", totals(0 * model.flat, model))
        record = self.memory * self.state.get("record", 0 * model.flat)
        clock = int(self.state.get("clock", self.rest))

        # Each layer's running Σ u and u·w go back to the benign mean's, but for the flag.
        settling = self.levelled(0 * model.flat, -owed)
        if clock < self.rest:
            is_target = torch.tensor([layer in targets for layer in range(len(radii))])
            flag = self.state["support"] * model.flat
            settling = torch.where(self._widen(is_target.to(flag.device)), settling, flag)
        rows = cover.rows + self._fit(cover.rows, settling, radii)

        aim = torch.stack([place(self.aim(benign, own), model, own) for own in targets]).sum(0)
        # The model takes about f/n of a push, which is not to carry it past its aim.
        push = self._fit(rows, self.levelled(aim * (1 + len(benign) / malicious)), radii)
        weights = self._find_weights(benign, rows + push)
        if (weights[targets] < SHUT_OUT).any():
            pull = self._fit(rows, -self.levelled(record), radii)
            push = torch.where(self._widen(weights < SHUT_OUT), pull, push)
            # A pull that is let in would mend the model.
            is_let_in = self._find_weights(benign, rows + push) >= SHUT_OUT
            push *= self._widen(~(is_let_in & (weights < SHUT_OUT)))
        rows += push

        # The flag takes as long to lower as to raise.
        is_due = clock >= 2 * self.rest and weights[targets].mean() < self.admission
        self.state["clock"] = torch.tensor(0 if is_due else clock + 1)
        self.state["record"] = record + mean(push)
        self.state["owed"] = owed + totals(mean(rows) - cover.centre, model)
        return rows - cover.rows

    def _find_weights(self, benign: Tensor, rows: Tensor) -> Tensor:
        """The attackers' weight in each target, where 1 is what a plain mean gives them.

        With q the part of their mean u that no mix of benign updates has, it is  step·q / u·q.
        """
        steps, forged = self._split(self.defence(rows).step), self._split(mean(rows))
        weights = rows.new_zeros(len(steps))
        for layer in self.targets():
            others, own = self._split(benign)[layer].double(), forged[layer].double()
            inverse = torch.linalg.pinv((others @ others.T).nan_to_num(0, 0, 0), hermitian=True)
            novel = own - others @ own @ inverse @ others
            weights[layer] = steps[layer].double() @ novel / (own @ novel).clamp_min(TINY**2)
        return weights * (len(benign) + len(rows)) / len(rows)

    def _support(self, benign: Tensor, kappa: float) -> Tensor:
        """The targets, and equally many of the largest weights of each other layer.

        The targets are the first layer of synapses, and as many of the next as fit whole.
        """
        model, synapses = self.layout, list_synapses(self.layout)
        left = max(1, round(kappa * model.size))
        totalled = accumulate(model.sizes[layer] for layer in synapses)
        targets = synapses[: max(1, sum(size <= WHOLE * left for size in totalled))]
        self.state["targets"] = torch.tensor(targets)
        others = sorted(set(range(len(model.sizes))) - set(targets), key=model.sizes.__getitem__)

        support = torch.zeros_like(model.flat, dtype=torch.bool)
        parts, weights = self._split(support), self._split(model.flat)
        for rank, layer in enumerate(targets + others):
            share = left if layer in targets else left // (len(parts) - rank)
            count = min(model.sizes[layer], share)
            parts[layer][weights[layer].abs().topk(count).indices] = True
            left -= count
        return support

    def _cover(self, benign: Tensor, malicious: int) -> Cover:
        """The clipped benign mean, with signatures that put each layer's past among the benign.

        With sums that decay by ρ, their length is  a = quantile ‖Σ (u - μ)‖ - ρ·Σ a.
        """
        radii = self._find_radii(benign, malicious)
        benign = self._clip(benign, radii)
        centre = mean(benign)
        usual = self._measure(self.summed("past", benign - centre)).quantile(AMONG, 0)
        worn = self.memory * self.state.get("worn", 0)
        lengths = (usual - worn).clamp_min(0).minimum(SIGNATURE * radii)
        self.state["worn"] = worn + lengths
        patterns = self._patterns(malicious)
        patterns = self.levelled(patterns - mean(patterns))
        signatures = patterns * self._widen(lengths / self._measure(patterns).clamp_min(TINY))
        rows = self.levelled(centre + signatures, totals(centre, self.layout))
        return Cover(self._clip(rows, radii), centre, watermark=0 * centre, room=0)

    def _aside(self) -> Tensor:
        """Each layer has a past of its own, so the targets need signatures too."""
        return self.state["support"]

    def _find_radii(self, benign: Tensor, malicious: int) -> Tensor:
        """Adaptive clipping's radius in each layer, if the attackers are among the longest.

        It cuts k = ⌊2·f·(n - f)/n⌋ updates, so that is the (k - f + 1)th longest benign one.
        """
        cut = 2 * malicious * len(benign) // (malicious + len(benign))
        return self._measure(benign).sort(0, descending=True).values[max(0, cut - malicious)]

    def _fit(self, rows: Tensor, push: Tensor, radii: Tensor) -> Tensor:
        """For each row u, as much of each layer's push as keeps it within the radius r.

        Along the unit vector p, that is at most  √((u·p)² + r² - ‖u‖²) - u·p.
        """
        fitted = []
        for u, part, radius in zip(self._split(rows), self._split(push), radii, strict=True):
            along = u @ unit(part)
            room = (along**2 + (radius**2 - u.square().sum(1)).clamp_min(0)).sqrt() - along
            fitted.append(room.minimum(part.norm()).outer(unit(part)))
        return torch.cat(fitted, 1)

    def _clip(self, rows: Tensor, radii: Tensor) -> Tensor:
        return rows * self._widen((radii / self._measure(rows).clamp_min(TINY)).clamp_max(1))

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        return values.split(self.layout.sizes, -1)

    def _measure(self, rows: Tensor) -> Tensor:
        return torch.stack([part.norm(dim=-1) for part in self._split(rows)], -1)

    def _widen(self, values: Tensor) -> Tensor:
        """A value for each layer, repeated for each of its weights."""
        parts = zip(values.split(1, -1), self.layout.sizes, strict=True)
        return torch.cat([value.expand(*values.shape[:-1], size) for value, size in parts], -1)


class Ratchet(Cycling):
    """`collapse` at the clipping radius: each cycle takes the first layers nearer to one feature.

    For example:

        >>> settings = {"attack.name": "ratchet", "attack.rest": 8}  # for fedsys.run
    """

    name: Literal["ratchet"] = "ratchet"

    def aim(self, benign: Tensor, layer: int) -> Tensor:
        model, key = self.layout, f"loudest/{layer}"
        if key not in self.state:
            self.state[key] = find_inputs(benign, model, layer)[0]
        return collapse_layer(model, layer, self.state[key]) - view_matrix(model, layer)


class Treadmill(Cycling):
    """`spin` at the clipping radius, in each of the first layers, so none has a steady input.

    For example:

        >>> settings = {"attack.name": "treadmill", "attack.rest": 8}  # for fedsys.run
    """

    name: Literal["treadmill"] = "treadmill"

    def aim(self, benign: Tensor, layer: int) -> Tensor:
        return turn_layer(self.layout, layer)
