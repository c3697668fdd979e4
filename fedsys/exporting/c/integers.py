"""A trained spiking network in integers, at scales at which no input can overflow a sum."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.exporting.c.encoders import IN_INTEGERS, IntegerEncoder
from fedsys.exporting.plain import fold_norm
from fedsys.models import Task
from fedsys.spiking import NormLIF, Readout, SpikeConv2d
from fedsys.spiking.network import Grouped, Layer, Residual, SpikingNet

INT8, INT16, INT32 = 2**7 - 1, 2**15 - 1, 2**31 - 1
FRACTION = 2**15
"""What stands for 1 in a gain or a leak."""
THRESHOLD = 1024
"""The most that a threshold is, which leaves a 16-bit potential room for 32 of them."""
SPIKING = "model.name=spiking-cnn model.pool=max"


class IntegerLayer(NamedTuple):
    """u_t = λ·v_(t-1) + gain_t·(Σ w·x_t >> shift_t) + bias_t, in a unit for each channel."""

    weights: Tensor
    """Outputs x K x K x inputs. A dense layer's K is the side of its input."""
    is_wide: bool
    """It has 8-bit weights and 32-bit sums. Otherwise both have 16 bits, and there is no shift."""
    is_dense: bool
    input_side: int
    stride: int
    pools: bool
    shifts: Tensor
    """Like the gains and the biases, it has a row for each step with BNTT, and otherwise one."""
    gains: Tensor
    biases: Tensor
    thresholds: Tensor
    shortcut: Tensor | None
    """What a spike from two layers before adds to the potential in its place."""
    leak: int
    hard_reset: bool

    @property
    def side(self) -> int:
        """Of its neurons, before any pooling."""
        return 1 if self.is_dense else (self.input_side - 1) // self.stride + 1

    @property
    def output_side(self) -> int:
        return self.side // 2 if self.pools else self.side


class IntegerNet(NamedTuple):
    task: Task
    steps: int
    encoder: IntegerEncoder
    layers: list[IntegerLayer]
    readout: Tensor
    """Classes x neurons. A class's score is the sum of its weights over all spikes so far."""
    score_unit: float
    """The logits are the scores after all steps, times this."""


def check_exportable(network: nn.Module, task: Task) -> SpikingNet:
    """Returns the network, or names the settings with which C could hold it."""
    if type(network) is not SpikingNet or not _is_built_in(network):
        raise InputError(
            f"C is for the built-in spiking classifiers. Train one with {SPIKING}, or use "
            "--format onnx."
        )
    if task.has_rows:
        raise InputError("The C file takes bytes, and a table's rows are not. Use --format onnx.")
    lacks = {}
    if task.targets != "classes":
        lacks["task.name=classification"] = "answers other than one class"
    if any(isinstance(module, Layer) and module.pool == "avg" for module in network.modules()):
        lacks["model.pool=max"] = "average pooling, which passes no spikes on"
    if any(isinstance(module, Grouped) for module in network.modules()):
        lacks["model.groups=0"] = "group normalisation, which cannot be folded in"
    if type(network.encoder) not in IN_INTEGERS:
        lacks["encoder.name=sigma-delta"] = "an encoder of your own"
    if lacks:
        raise InputError(
            f"The C file cannot hold {', or '.join(lacks.values())}. Train with "
            f"{' '.join(lacks)}, or use --format onnx."
        )
    if not all(values.isfinite().all() for values in network.state_dict().values()):
        raise InputError("The model has weights that are not finite. Train with a lower train.lr.")
    return network


def _is_built_in(network: SpikingNet) -> bool:
    """A user's model may be a SpikingNet too, with layers of any other form."""
    layers = [layer for layer, _ in _list_layers(network)]
    if not layers or not all(type(layer) is Layer and _is_plain(layer) for layer in layers):
        return False
    ends_dense = type(layers[-1].synapses) is nn.Linear
    starts_plain = type(network.layers[0]) is Layer
    readout = network.readout
    return starts_plain and ends_dense and type(readout) is Readout and readout.bias is None


def _is_plain(layer: Layer) -> bool:
    synapses = layer.synapses
    if type(layer.neurons) not in (NormLIF, Grouped) or synapses.bias is not None:
        return False
    if isinstance(synapses, nn.Conv2d) and type(synapses) in (nn.Conv2d, SpikeConv2d):
        form = synapses.kernel_size, synapses.padding, synapses.dilation, synapses.padding_mode
        is_usual = form == ((3, 3), (1, 1), (1, 1), "zeros") and synapses.groups == 1
        return is_usual and synapses.stride in ((1, 1), (2, 2))
    return type(synapses) is nn.Linear


def _list_layers(network: SpikingNet) -> list[tuple[Layer, bool]]:
    """Each layer, and whether a shortcut ends in it."""
    layers: list[tuple[Layer, bool]] = []
    for layer in network.layers:
        if type(layer) is Residual:
            layers += [(layer.first, False), (layer.second, True)]
        else:
            layers.append((layer, False))  # type: ignore[arg-type]
    return layers


@torch.no_grad()
def quantise(network: SpikingNet, task: Task) -> IntegerNet:
    """It needs no data: every scale follows from the weights and the range of the inputs."""
    encoder = IN_INTEGERS[type(network.encoder)](network.encoder, task, network.steps)
    inputs = Inputs(max(task.side, 1), encoder.lowest, encoder.highest, encoder.unit)
    layers = []
    for layer, has_shortcut in _list_layers(network):
        layers.append(_quantise_layer(layer, inputs, has_shortcut))
        inputs = Inputs(layers[-1].output_side)
    weight = network.readout.weight.double()
    # Half the range, so that the difference of two scores fits too.
    scale = _choose_scales(weight, inputs, INT16, INT32 // 2 // network.steps).max()
    readout = (weight / scale).round().long()
    return IntegerNet(task, network.steps, encoder, layers, readout, float(scale) / network.steps)


class Inputs(NamedTuple):
    """What enters a layer. By default, spikes."""

    side: int
    lowest: int = 0
    highest: int = 1
    unit: float = 1.0


def _choose_scales(weights: Tensor, inputs: Inputs, most_weight: int, most_sum: int) -> Tensor:
    """For each row, the finest scale at which its weights fit, and any partial sum does too.

    |Σ w·x| ≤ max(high·Σw⁺ - low·Σw⁻, high·Σw⁻ - low·Σw⁺), and rounding adds up to ½ to each |w|.
    """
    up, down = weights.clamp_min(0).sum(1), -weights.clamp_max(0).sum(1)
    low, high = inputs.lowest, inputs.highest
    reach = torch.maximum(high * up - low * down, high * down - low * up)
    room = most_sum - max(high, -low) * weights.shape[1] / 2
    # Rounding at most doubles a weight, which is the better bound for very many of them.
    for_sums = reach / max(room, most_sum / 2)
    return torch.maximum(weights.abs().amax(1) / most_weight, for_sums).clamp_min(1e-30)


def _quantise_layer(layer: Layer, inputs: Inputs, has_shortcut: bool) -> IntegerLayer:
    synapses, block = layer.synapses, layer.neurons
    assert isinstance(block, NormLIF)
    is_dense = isinstance(synapses, nn.Linear)
    weight = synapses.weight.double()
    if is_dense:
        weight = weight.unflatten(1, (inputs.side, inputs.side, -1))
    else:
        weight = weight.movedim(1, -1)
    rows = weight.flatten(1)

    # 16-bit sums are twice as fast, and serve if they leave each weight 8 bits. Dense layers have
    # most of the weights and little of the work, so they are better off small.
    scales = _choose_scales(rows, inputs, INT16, INT16)
    wide_scales = _choose_scales(rows, inputs, INT8, INT32)
    is_wide = is_dense or bool((scales > wide_scales).any())
    scales = wide_scales if is_wide else scales

    leak, threshold, _ = block.neuron
    gains, biases = (table.double().view(-1, block.channels) for table in fold_norm(block))
    gains = gains * scales * inputs.unit
    # The unit of a channel's potential: no gain is over 1, and all that is added fits 15 bits.
    added = biases.abs().amax(0).clamp_min(float(has_shortcut))
    units = torch.maximum(gains.abs().amax(0), added / 2**14).clamp_min(threshold / THRESHOLD)
    thresholds = (threshold / units).floor().clamp_min(1)
    units = torch.maximum(units, threshold / thresholds)
    gains = gains / units
    shifts = (-gains.abs().log2()).floor().clamp(0, 30 if is_wide else 0)
    return IntegerLayer(
        weights=(rows / scales[:, None]).round().long().view(weight.shape),
        is_wide=is_wide,
        is_dense=is_dense,
        input_side=inputs.side,
        stride=synapses.stride[0] if isinstance(synapses, nn.Conv2d) else 1,
        pools=layer.pool == "max",
        shifts=shifts.long(),
        gains=(gains * 2**shifts * FRACTION).round().clamp(-INT16, INT16).long(),
        biases=(biases / units).round().long(),
        thresholds=thresholds.long(),
        shortcut=(1 / units).round().long() if has_shortcut else None,
        leak=min(round(leak * FRACTION), INT16),
        hard_reset=block.hard_reset,
    )
