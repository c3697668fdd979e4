"""Compression of the way down: the server codes its step, and each client adds that to its copy."""

from dataclasses import dataclass
from functools import cache

import torch

from fedsys.errors import InputError
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import Settings
from fedsys.parts.state import State
from fedsys.round.server import Method, Round, Server, Step
from fedsys.updates.codec import Codec
from fedsys.updates.downlink import broadcast, decode_step, keep_steps, lend_codec, read_steps


@dataclass
class Downlink(Method):
    """The model moves by the step as it is decoded, so that all copies stay equal to it.

    A client that has been away gets the steps that it missed, or the whole model if it is shorter.
    """

    codec: Codec
    error_feedback: bool
    """The server adds what it left out to its next step."""

    def check(self, server: Server, model: Layout, volumes: object) -> None:
        step = torch.randn(model.size, generator=torch_generator("downlink")).to(model.flat)
        with lend_codec(self.codec, model, 1) as encoder:
            payload = encoder.encode(step, model, numpy_generator("downlink"))
        other, memory = Layout(model.state | model.unflatten(step), model.roles), State()
        with lend_codec(self.codec, other, 1, memory) as decoder:
            decoded = decoder.decode(payload, other)
        if memory or not torch.equal(decoded, decode_step(self.codec, payload, model, 1)):
            raise InputError(
                f"{self.codec.name} cannot serve the downlink, as its decoder keeps a state or "
                "reads the weights, and a client that has missed rounds has neither."
            )

    def open(self, round: Round) -> None:
        steps = read_steps(round.state.tensors)
        holds = _read_holds(round.state.tensors)
        for client, job in round.jobs.items():
            # Forgotten until it answers, so that one that fails gets the whole model next time.
            missed = range(holds.pop(client, 0), round.number)
            if missed and all(number in steps for number in missed):
                job.download = broadcast({n: steps[n] for n in missed}, round.model)
        _keep_holds(round.state.tensors, holds)

    def revise(self, round: Round, step: Step) -> Step:
        tensors, model, number = round.state.tensors, round.model, round.number
        change = step.change + tensors.get("residual", 0.0)
        rng = numpy_generator(round.server.seed, number, "broadcast")
        with lend_codec(self.codec, model, number, tensors) as encoder:
            payload = encoder.encode(change, model, rng)

        steps = read_steps(tensors) | {number: payload}
        while sum(map(len, steps.values())) > model.flat.nbytes:
            del steps[min(steps)]
        keep_steps(tensors, steps)
        holds = _read_holds(tensors) | {u.client: number - u.staleness for u in round.updates}
        _keep_holds(tensors, {client: held for client, held in holds.items() if held in steps})

        sent = decode_step(self.codec, payload, model, number)
        if self.error_feedback:
            tensors["residual"] = change - sent
        return Step(sent, model.flat + sent, step.statistics)


def _read_holds(tensors: State) -> dict[int, int]:
    """For each client, the round whose starting model it is known to hold."""
    return dict(tensors["holds"].tolist()) if "holds" in tensors else {}


def _keep_holds(tensors: State, holds: dict[int, int]) -> None:
    tensors["holds"] = torch.tensor(list(holds.items()), dtype=torch.uint64)


class DownlinkSettings(Settings):
    """The whole model goes down, unless the strategy compresses it."""

    name: str = "none"

    def build(self) -> Downlink | None:
        return None


@cache
def derive_downlink(codec: type[Codec], feeds_back: bool = True) -> type[DownlinkSettings]:
    class Coded(codec, DownlinkSettings):  # type: ignore[valid-type, misc]
        __doc__ = codec.__doc__
        error_feedback: bool = feeds_back
        """The server adds what it left out to its next step."""

        def build(self) -> Downlink:
            own = self.model_dump(include=set(codec.model_fields))
            return Downlink(codec(**own), self.error_feedback)

    return Coded
