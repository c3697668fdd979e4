"""A local model and an algorithm's extras as the arrays of a reply, and back."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import Rejected
from fedsys.parts.context import Context
from fedsys.parts.state import State, add_prefix, select
from fedsys.updates.codec import Codec, ExactCodec, LossyCodec
from fedsys.updates.replies import check_arrays, check_forms, check_values
from fedsys.updates.stages import PAYLOAD, TRAINED, Arrays, Coding, ErrorFeedback, Mask, Pipeline

EXTRA = "fedsys-extra/"
"""What an algorithm sends beside the weights, such as SCAFFOLD's control variates."""
Shapes = Mapping[str, tuple[int, ...]]


def without_extras(arrays: Arrays) -> State:
    return {name: array for name, array in arrays.items() if not name.startswith(EXTRA)}


@dataclass(frozen=True)
class Uplink:
    """One end of a client's link in one round. Its stages remember in the context's tensors."""

    context: Context
    codec: Codec | None = None

    def pack(self, local: State, rng: np.random.Generator, mask: Tensor | None = None) -> State:
        """Named weights, or the coded update with the statistics beside it."""
        model, codec = self.context.layout, self.codec
        if codec is None and mask is None:
            return local
        values = model.flatten(local)
        if not (codec and codec.sends_weights):
            values -= model.flat
        stages = self._stages("update", rng, mask)
        if isinstance(codec, LossyCodec) and codec.error_feedback:
            stages = Pipeline((ErrorFeedback(self.context.tensors), *stages))
        return stages.send(values, model) | model.statistics_of(local)

    def unpack(self, arrays: Arrays) -> tuple[Tensor, State]:
        """The flat update and the statistics. Raises Rejected if anything is wrong with them."""
        model = self.context.layout
        arrays = without_extras(arrays)
        if PAYLOAD in arrays:
            beside = {name: a for name, a in arrays.items() if name not in (PAYLOAD, TRAINED)}
            named = check_forms(beside, model.statistics_of(model.state))
            update = self._decode_update(arrays)
        elif self.codec:
            raise Rejected(
                f"it is not coded with {self.codec.name}: the client needs compression_mod"
            )
        else:
            named = check_forms(arrays, model.state)
            update = model.flatten(named).sub_(model.flat)
        statistics = model.statistics_of(named)
        try:
            check_values(statistics | {"the update": update})
        except Rejected:
            check_values(named)  # to name the tensor
            raise
        return update, statistics

    def pack_extra(
        self, name: str, values: Tensor, rng: np.random.Generator, mask: Tensor | None = None
    ) -> State:
        """One that is as long as the update is coded as that is. Any other is sent as it is."""
        model = self.context.layout
        values = values.detach().to(model.flat.device, torch.float32, copy=True)
        if values.shape != model.flat.shape:
            return {EXTRA + name: values}
        sent = self._stages(f"extra-{name}", rng, mask).send(values, model)
        return add_prefix(f"{EXTRA}{name}/", sent)

    def unpack_extras(self, arrays: Arrays, shapes: Shapes) -> State:
        """The extras, if they are just those of `shapes` and are sound. Else it raises Rejected."""
        model = self.context.layout
        extras = select(EXTRA, arrays)
        for name in (name for name, shape in shapes.items() if tuple(shape) == (model.size,)):
            keys = [key for key in (PAYLOAD, TRAINED) if f"{name}/{key}" in extras]
            if PAYLOAD not in keys:
                raise Rejected(f"its extra {name!r} is missing")
            sent = {key: extras.pop(f"{name}/{key}") for key in keys}
            extras[name] = self._stages(f"extra-{name}").receive(sent, model).float()
        if undeclared := extras.keys() - shapes.keys():
            raise Rejected(f"{min(undeclared)!r:.60} is unexpected, as `extras` does not name it")
        expected = {name: torch.empty(shape, device="meta") for name, shape in shapes.items()}
        return check_arrays(extras, expected)

    def _decode_update(self, arrays: Arrays) -> Tensor:
        model = self.context.layout
        start = model.flat
        if self.codec and self.codec.sends_weights:
            return self._stages("update", unsent=start).receive(arrays, model) - start
        update = self._stages("update").receive(arrays, model)
        # With no codec, it is rounded as it would be had the whole weights been sent.
        return update if self.codec else (start + update).sub_(start)

    def _stages(
        self,
        stream: str,
        rng: np.random.Generator | None = None,
        mask: Tensor | None = None,
        unsent: Tensor | float = 0.0,
    ) -> Pipeline:
        codec = self.codec or ExactCodec()
        coding = Coding(codec, self.context, stream, rng)
        return Pipeline((Mask(mask, codec.skips_zeros, unsent), coding))
