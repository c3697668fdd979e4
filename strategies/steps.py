"""Slow devices train a spiking network with fewer time steps."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import PositiveInt

from fedsys.round.server import Method, Round
from fedsys.spiking.network import set_steps
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound

STEPS = "steps"


@dataclass
class FewerSteps(Method):
    """The slowest device takes the `least`. Each other takes as many as fit into the same time."""

    least: int
    most: int
    _paces: dict[int, float] = field(default_factory=dict)
    """Each device's modelled seconds for the forward passes of a round."""
    _slowest = 0.0

    def open(self, round: Round) -> None:
        server = round.server
        assert server.training
        if len(self._paces) != len(round.volumes):  # real devices join as they come
            self._paces = {
                client: server.training.samples(volume) * server.devices[client].forward_seconds
                for client, volume in round.volumes.items()
            }
            self._slowest = max(self._paces.values())
        for client, job in round.jobs.items():
            steps = int(self.least * self._slowest / self._paces[client] + 1e-9)
            if steps < self.most:
                job.hooks[STEPS] = TimeSteps(steps=steps)


class TimeSteps(Hooks):
    name: Literal["steps"] = "steps"
    steps: PositiveInt

    def begin(self, local: LocalRound) -> None:
        set_steps(local.network, self.steps)
