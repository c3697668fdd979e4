"""An attack on a rule that clips and remembers each layer by itself, and hears the server."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from attacks.disguise import Cover, Disguised, totals
from attacks.stealthy import _inputs, _matrix, _placed, _rank_one, _synapses
from fedsys.aggregation import mean

TINY = 1e-20
SIGNATURE = 0.5  # its greatest length, in clipping radii
AMONG = 0.9  # the distance at which their past is to lie, as a share of the benign median


class Winch(Disguised):
    """They collapse the first layers in every other round, and take it back while shut out.

    All layers are filtered on the round's whole updates, of which nothing is remembered. So a loud
    flag in the other layers shuts them out of every layer for just one round. What they pull back
    in it cancels the next strike in each running mean, the server's opinion included.

    For example:

        >>> settings = {"attack.name": "winch", "attack.depth": 2}  # for fedsys.run
    """

    name: Literal["winch"] = "winch"
    depth: PositiveInt = 3
    """How many layers of synapses are collapsed, from the first."""
    admission: float = Field(0.6, gt=0, le=2)
    """The weight from which they count as let in, as a share of what a plain mean gives them."""

    def targets(self) -> list[int]:
        return _synapses(self.layout)[: self.depth]

    def push(self, benign: Tensor, cover: Cover) -> Tensor:
        if "wound" in self.state:  # -ρ·p brings a running sum that has had p back to where it was
            return -self.memory * self.levelled(self.state.pop("wound"), self.state.pop("owed"))
        # A push p that is across the row u fits into the radius r if ‖p‖² ≤ r² - ‖u‖².
        taken = self._lengths(cover.rows).amax(0)
        room = (self._radii(benign, len(cover.rows)) ** 2 - taken**2).clamp_min(0).sqrt()
        pull = -self._scaled(self._aim(benign), room)
        flag = self._scaled(self._flag(len(cover.rows)), room)
        if self.admitted(cover._replace(watermark=pull), flag + pull) >= self.admission:
            # The pull would mend the model. Turned round, it makes the next flag show more.
            return flag - pull
        self.state["wound"], self.state["owed"] = pull, totals(pull, self.layout)
        return flag + pull

    def _aim(self, benign: Tensor) -> Tensor:
        """From each target to the layer that passes on only its loudest input."""
        model = self.layout
        aim = torch.zeros_like(model.flat)
        for layer in self.targets():
            if f"loudest/{layer}" not in self.state:
                self.state[f"loudest/{layer}"] = _inputs(benign, model, layer)[0]
            goal = _rank_one(model, layer, self.state[f"loudest/{layer}"])
            aim += _placed(goal - _matrix(model, layer), model, layer)
        return aim * self.state["support"]

    def _flag(self, malicious: int) -> Tensor:
        """A pattern outside the targets. Its sign changes each time, so no running mean has it."""
        sign = self.state["sign"] = -self.state.get("sign", torch.tensor(1))
        flag = sign * self._patterns(malicious + 1)[-1] * super()._aside()
        return self.levelled(flag)

    def _cover(self, benign: Tensor, malicious: int) -> Cover:
        """The clipped benign mean, with signatures that put each layer's past among the benign.

        With sums that decay by ρ, their length in a layer is  a = AMONG·median ‖Σ (u - μ)‖ - ρ·Σ a.
        """
        radii = self._radii(benign, malicious)
        benign = self._scaled(benign, self._lengths(benign).minimum(radii))
        centre = mean(benign)
        usual = self._lengths(self.summed("past", benign - centre)).median(0).values
        worn = self.memory * self.state.get("worn", 0)
        lengths = (AMONG * usual - worn).clamp_min(0).minimum(SIGNATURE * radii)
        self.state["worn"] = worn + lengths
        patterns = self._patterns(malicious)
        signatures = self._scaled(self.levelled(patterns - mean(patterns)), lengths)
        rows = self.levelled(centre + signatures, totals(centre, self.layout))
        return Cover(rows, centre, watermark=0 * centre, room=0)

    def _aside(self) -> Tensor:
        """Each layer has a past of its own, so the targets need signatures too."""
        return self.state["support"]

    def _radii(self, benign: Tensor, malicious: int) -> Tensor:
        """Adaptive clipping's radius in each layer, if the attackers are among the longest.

        It cuts k = ⌊2·f·(n - f)/n⌋ updates, so that is the (k - f + 1)th longest benign one.
        """
        cut = 2 * malicious * len(benign) // (malicious + len(benign))
        return self._lengths(benign).sort(0, descending=True).values[max(0, cut - malicious)]

    def _lengths(self, rows: Tensor) -> Tensor:
        return torch.stack([part.norm(dim=-1) for part in rows.split(self.layout.sizes, -1)], -1)

    def _scaled(self, rows: Tensor, lengths: Tensor) -> Tensor:
        """Each layer at its length, unless it is zero."""
        factors = lengths / self._lengths(rows).clamp_min(TINY)
        sizes = torch.tensor(self.layout.sizes, device=rows.device)
        return rows * factors.repeat_interleave(sizes, -1)
