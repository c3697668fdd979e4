"""From the updates that count to the server's step."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor

from fedsys.aggregation import Aggregator
from fedsys.parts.state import State, prefixed, under
from fedsys.round.decoding import remember_decoders
from fedsys.round.server import Server
from fedsys.round.types import Round
from fedsys.updates import GlobalModel, Update


class Step(NamedTuple):
    weights: Tensor
    """What is to be added to the global weights."""
    statistics: State
    selected: list[int] | None
    """The clients that the rule has kept, if it selects."""


def aggregate(server: Server, round: Round, updates: list[Update], tensors: State) -> Step:
    """The rule, then the server's optimiser. All that they remember goes into `tensors`."""
    result = apply_rule(server.aggregator, round, updates, tensors)
    remember_decoders(updates, tensors)
    with round.using(server.algorithm, "algorithm", tensors) as algorithm:
        algorithm.collect(server.federation(round.model.size), updates)
    lent = {"layout": round.model, "schedule": server.schedule(round.number)}
    with round.using(server.optimizer, "optimizer", tensors, **lent) as optimizer:
        step = optimizer.step(result.weights, round.model.flat).detach()
    return result._replace(weights=step)


def apply_rule(
    aggregator: Aggregator, round: Round, updates: list[Update], tensors: State, trial: bool = False
) -> Step:
    """A `trial` leaves out the statistics, and gives the rule copies of what it might change."""
    clients, deltas, examples = _rows(aggregator, round, updates, tensors, copied=trial)
    records = records_in(tensors)
    noted = torch.tensor([records.get(client, 0.0) for client in clients], dtype=torch.float64)
    previous = tensors.get("last_step")
    if trial:
        aggregator = deepcopy(aggregator)
        previous = deepcopy(previous)

    lent = {"layout": round.model, "clients": clients}
    with round.using(aggregator, "aggregator", tensors, **lent) as rule:
        result = rule(deltas, examples, previous, noted)
        statistics = {} if trial else combine_statistics(updates, round.model, rule)
    tensors["last_step"] = result.step.detach().clone()
    if result.records is not None:
        records |= zip(clients, result.records.tolist(), strict=True)
        tensors["recorded"] = torch.tensor(list(records), dtype=torch.uint64)
        tensors["records"] = torch.tensor(list(records.values()), dtype=torch.float64)

    selected = None
    if result.selected is not None:
        answered = {update.client for update in updates}
        selected = [clients[row] for row in result.selected if clients[row] in answered]
    return Step(result.step.detach(), statistics, selected)


def _rows(
    aggregator: Aggregator, round: Round, updates: list[Update], tensors: State, copied: bool
) -> tuple[list[int], Tensor, Tensor]:
    """The clients that the rule is to weigh, with their updates and their claimed examples."""
    if aggregator.reuse:
        clients = _keep_latest(updates, round.number, aggregator.reuse, tensors)
        deltas = torch.stack([tensors[f"latest/{client}/delta"] for client in clients])
        examples = torch.cat([tensors[f"latest/{client}/examples"].cpu() for client in clients])
        return clients, deltas, examples
    clients = [update.client for update in updates]
    rows = [round.rows[client] for client in clients]
    whole = len(rows) == len(round.deltas) and not copied
    return clients, round.deltas if whole else round.deltas[rows], _examples(updates)


def _keep_latest(updates: list[Update], number: int, rounds: int, tensors: State) -> list[int]:
    """Note these updates, forget those over so many `rounds` old, and say whose are left."""
    for update in updates:
        latest = {"delta": update.delta.clone(), "examples": _examples([update])}
        tensors |= prefixed(f"latest/{update.client}/", latest | {"round": torch.tensor(number)})
    clients = []
    for client in sorted({int(name.split("/")[0]) for name in under("latest/", tensors)}):
        if number - int(tensors[f"latest/{client}/round"]) <= rounds:
            clients.append(client)
        else:
            for name in under(f"latest/{client}/", tensors):
                del tensors[f"latest/{client}/{name}"]
    return clients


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
