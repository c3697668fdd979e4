"""From the updates that count to the server's step."""

from typing import NamedTuple

import torch
from torch import Tensor

from fedsys.aggregation import Aggregator
from fedsys.round.decoding import remember_decoders
from fedsys.round.server import Server
from fedsys.round.types import Round
from fedsys.state import State
from fedsys.updates import GlobalModel, Update


class Step(NamedTuple):
    weights: Tensor
    """What is to be added to the global weights."""
    statistics: State
    selected: list[int] | None
    """The clients that the rule has kept, if it selects."""


def aggregate(server: Server, round: Round, updates: list[Update], tensors: State) -> Step:
    """The rule, then the server's optimiser. All that they remember goes into `tensors`."""
    clients = [update.client for update in updates]
    rows = [round.rows[client] for client in clients]
    deltas = round.deltas if len(rows) == len(round.deltas) else round.deltas[rows]
    records = records_in(tensors)
    noted = torch.tensor([records.get(client, 0.0) for client in clients], dtype=torch.float64)

    with round.using(server.aggregator, "aggregator", tensors) as aggregator:
        result = aggregator(deltas, _examples(updates), tensors.get("last_step"), noted)
        statistics = combine_statistics(updates, round.model, aggregator)
    tensors["last_step"] = result.step.detach().clone()
    if result.records is not None:
        records |= zip(clients, result.records.tolist(), strict=True)
        tensors["recorded"] = torch.tensor(list(records), dtype=torch.uint64)
        tensors["records"] = torch.tensor(list(records.values()), dtype=torch.float64)

    remember_decoders(updates, tensors)
    with round.using(server.algorithm, "algorithm", tensors) as algorithm:
        algorithm.collect(server.federation(round.model.size), updates)
    with round.using(server.optimizer, "optimizer", tensors) as optimizer:
        step = optimizer.step(result.step.detach(), round.model.flat).detach()

    selected = None if result.selected is None else [clients[row] for row in result.selected]
    return Step(step, statistics, selected)


def records_in(tensors: State) -> dict[int, float]:
    """What the rule has noted of each client."""
    if "records" not in tensors:
        return {}
    return dict(zip(tensors["recorded"].tolist(), tensors["records"].tolist(), strict=True))


def combine_statistics(updates: list[Update], model: GlobalModel, aggregator: Aggregator) -> State:
    """The normalisation statistics, each in its own type: an integer counter stays one."""
    combined = {}
    examples = _examples(updates)
    for name, old in model.statistics_of(model.state).items():
        rows = torch.stack([update.statistics[name].flatten() for update in updates])
        value = aggregator.statistics(rows.double(), examples).view(old.shape)
        combined[name] = (value if old.is_floating_point() else value.round()).to(old.dtype)
    return combined


def _examples(updates: list[Update]) -> Tensor:
    return torch.tensor([update.examples for update in updates], dtype=torch.float64)
