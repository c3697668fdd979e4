"""What one of Ray's workers holds: the run's data, a network, and the latest round's model."""

import torch

from fedsys.experiment.fleet import RunInfo
from fedsys.parts.layout import Sharing
from fedsys.parts.state import State
from fedsys.runtime.nodes.node import load_simulated
from fedsys.runtime.parcels import Parcel, answer_parcel, unpack


class Trainer:
    def __init__(self, start: Parcel, gpu: int | None) -> None:
        """`start` has the run and the weights that do not travel."""
        (run, roles), (frozen,) = unpack(start)
        self.run = RunInfo(*run)
        if gpu is not None:
            torch.cuda.set_device(gpu)
        self.workspace = load_simulated(self.run)
        self.workspace.sharing = Sharing(roles, frozen)
        self.common: State = {}

    def open_round(self, common: Parcel) -> None:
        checkpoint, (self.common,) = unpack(common)
        self.run = self.run._replace(checkpoint=checkpoint)

    def answer(self, parcel: Parcel) -> Parcel:
        return answer_parcel(self.workspace, self.run, self.common, parcel)
