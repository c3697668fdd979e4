"""Attacks that know the model, and hide a lasting push from a rule with a memory."""

import math
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from attacks.disguise import Cover, Disguised, Paced, totals, unit
from attacks.layers import (
    collapse_layer,
    find_inputs,
    keep_only,
    list_scales,
    list_synapses,
    place,
    turn_layer,
    view_matrix,
)

PACES = (0.3, 0.7, 0.9)  # a wind-up's least, first and greatest length, as shares of the room


class WindUp(Disguised):
    """They pull back so openly that they are thrown out, then strike, which clears their record.

    A running mean counts what was sent, and the model only what was let in. The strikes turn the
    first layer to its faintest input, and its normalisation's scales to zero.
    """

    name: Literal["wind-up"] = "wind-up"
    flag: float = Field(0.4, ge=0, lt=1)
    """The share of a push's length that only shifts or grows a layer, so as to be noticed."""
    growth: PositiveFloat = 2.0
    """The factor by which the first layer is to grow, which makes it slower to relearn."""
    admission: float = Field(0.6, gt=0, le=2)
    """The weight from which they count as let in, as a share of what a plain mean gives them."""

    def targets(self) -> list[int]:
        return list_synapses(self.layout)[:1] + list_scales(self.layout)[:1]

    def push(self, benign: Tensor, cover: Cover) -> Tensor:
        sums = self.summed("totals", totals(benign - cover.centre, self.layout))
        if "goal" not in self.state:
            self.state["goal"] = self._goal(benign)
        if "wound" in self.state:
            return self._strike(cover)
        return self._wind(cover, usual=sums.abs().median(0).values)

    def _goal(self, benign: Tensor) -> Tensor:
        first = self.targets()[0]
        faintest = find_inputs(benign, self.layout, first)[-1]
        return self.growth * place(collapse_layer(self.layout, first, faintest), self.layout, first)

    def _wind(self, cover: Cover, usual: Tensor) -> Tensor:
        """p, away from the goal, if the rule would throw it out."""
        length = self._pace * cover.room
        away = keep_only(self.layout, self.targets()) - self.state["goal"]
        away *= self.state["support"]
        # The model takes about `fraction` of a strike, which is not to carry it past the goal.
        needed = float(away.norm()) / max(self.fraction, 0.01)
        reach = min(length * math.sqrt(1 - self.flag**2), needed)
        pull = reach * unit(away)
        flag = self.flag * length * self._flag(usual)
        wound = flag + pull
        if self.admitted(cover, wound) >= self.admission:
            # It would help the model. A flag left standing makes the next wind-up show more.
            # The pull is turned round, and levelled, as nothing will clear it from their record.
            return flag - self.levelled(pull)
        self.state["wound"] = wound
        self.state["owed"] = totals(wound, self.layout)
        return wound

    def _flag(self, usual: Tensor) -> Tensor:
        """The unit vector that moves a layer's Σ u or u·w by the most of its `usual` spread."""
        model, support = self.layout, self.state["support"]
        bases = support.to(model.flat), support * model.flat
        squares = torch.stack(
            [totals(basis, model)[:, kind] for kind, basis in enumerate(bases)], 1
        )
        oddness = torch.where(usual > 0, squares.sqrt() / usual, 0)
        layer, kind = divmod(int(oddness.argmax()), 2)
        return unit(place(bases[kind].split(model.sizes)[layer], model, layer))

    def _strike(self, cover: Cover) -> Tensor:
        """-ρ·p, which brings a running sum that has had p back to where it was."""
        strike = -self.memory * self.levelled(self.state.pop("wound"), self.state.pop("owed"))
        factor = 1.05 if self.admitted(cover, strike) >= self.admission else 0.9
        self.state["pace"] = torch.tensor(factor * self._pace).clamp(PACES[0], PACES[2])
        return strike

    @property
    def _pace(self) -> float:
        return float(self.state.get("pace", PACES[1]))


class Collapse(Paced):
    """They turn all neurons of an early layer to its loudest input, so it passes on one feature.

    Half are turned to it and half against it, so the layer neither shifts nor grows.
    """

    name: Literal["collapse"] = "collapse"
    depth: PositiveInt = 3
    """How many layers of synapses are collapsed, from the first."""

    def targets(self) -> list[int]:
        return list_synapses(self.layout)[: self.depth]

    def aim(self, benign: Tensor) -> Tensor:
        model = self.layout
        aim = torch.zeros_like(model.flat)
        for layer in self.targets():
            if f"loudest/{layer}" not in self.state:
                self.state[f"loudest/{layer}"] = find_inputs(benign, model, layer)[0]
            goal = collapse_layer(model, layer, self.state[f"loudest/{layer}"])
            # Small layers fall soonest, so they come first. One that has fallen asks for little.
            aim += place(goal - view_matrix(model, layer), model, layer) / model.sizes[layer]
        return aim


class Spin(Paced):
    """They keep turning pairs of early neurons into each other, so later layers never catch up.

    A turn changes no length, and its direction comes full circle, so running means stay small.
    """

    name: Literal["spin"] = "spin"
    depth: PositiveInt = 1
    """How many layers of synapses are turned, from the first."""

    def targets(self) -> list[int]:
        return list_synapses(self.layout)[: self.depth]

    def aim(self, benign: Tensor) -> Tensor:
        aim = torch.zeros_like(self.layout.flat)
        for layer in self.targets():
            aim += place(turn_layer(self.layout, layer), self.layout, layer)
        return aim
