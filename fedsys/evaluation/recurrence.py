"""The products in torch's recurrent layers, which no hook can see, by taking their steps again."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Recurrent = nn.RNNBase | nn.RNNCellBase
CELLS: dict[str, Any] = {"GRU": torch.gru_cell, "LSTM": torch.lstm_cell}
CELLS |= {"RNN_TANH": torch.rnn_tanh_cell, "RNN_RELU": torch.rnn_relu_cell}


class Sweep(NamedTuple):
    """One layer's work in one direction."""

    outputs: Tensor
    products: list[tuple[Tensor, Tensor]]
    """The inputs and the earlier states of all steps, each with the matrix that it meets."""
    gatings: int
    """How often a gate multiplies a value that is not zero."""


def replay(layer: Any, input: Tensor, hx: Any = None) -> Iterator[Sweep]:
    """It takes the arguments of the layer's own `forward`."""
    if not isinstance(input, Tensor) or vars(layer).get("proj_size"):
        raise RuntimeError("it has a packed sequence or a projection")
    first = () if hx is None else (hx,) if isinstance(hx, Tensor) else hx
    if isinstance(layer, nn.RNNCellBase):
        weights = layer.weight_ih, layer.weight_hh, layer.bias_ih, layer.bias_hh
        yield _sweep(_name_mode(layer), input.reshape(1, -1, layer.input_size), first, weights)
        return
    x = input[:, None] if input.dim() == 2 else input.movedim(int(layer.batch_first), 0)
    directions = 1 + layer.bidirectional
    for depth in range(layer.num_layers):
        outputs = []
        for backwards, place in enumerate(range(depth * directions, (depth + 1) * directions)):
            own = [state[place] for state in first]
            sweep = _sweep(layer.mode, x.flip(0) if backwards else x, own, layer.all_weights[place])
            outputs.append(sweep.outputs.flip(0) if backwards else sweep.outputs)
            yield sweep
        x = torch.cat(outputs, -1)


def _name_mode(cell: nn.RNNCellBase) -> str:
    if isinstance(cell, nn.RNNCell):
        return f"RNN_{cell.nonlinearity.upper()}"
    return "LSTM" if isinstance(cell, nn.LSTMCell) else "GRU"


def _sweep(mode: str, x: Tensor, first: Sequence[Tensor], weights: Sequence[Tensor]) -> Sweep:
    """Over T x B x inputs. Each unit has three gatings, one of which is of what it remembers:

    GRU:   n = tanh(W·x + r ⊙ U·h),  h' = (1 - z) ⊙ n + z ⊙ h
    LSTM:  c' = f ⊙ c + i ⊙ g,       h' = o ⊙ tanh(c')
    """
    zero = x.new_zeros(x.shape[1], weights[1].shape[1])
    state = [part.view_as(zero) for part in first] or [zero, zero]
    outputs, gatings = [state[0]], 0
    for step in x:
        if mode in ("GRU", "LSTM"):
            gatings += 2 * zero.numel() + int(state[-1].count_nonzero())
        after = CELLS[mode](step, state if mode == "LSTM" else state[0], *weights)
        state = list(after) if mode == "LSTM" else [after]
        outputs.append(state[0])
    states = torch.stack(outputs)
    return Sweep(states[1:], [(x, weights[0]), (states[:-1], weights[1])], gatings)
