"""From the updates that count to the server's step."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from fedsys.aggregation import Aggregator
from fedsys.errors import RunError
from fedsys.parts.layout import Layout
from fedsys.parts.state import State, add_prefix, select
from fedsys.round.arrivals import DECODER, DELTA
from fedsys.round.server import Round, Step
from fedsys.training.algorithm import name_owners
from fedsys.updates.replies import Update


def take_step(round: Round) -> Step:
    """The rule, then the algorithms' halves on the server, then the server's optimiser."""
    server, context = round.server, round.context
    aggregate, statistics, selected = apply_rule(round, round.updates)
    if selected is not None:
        round.metrics |= {"selected": selected, "sampled": len(round.due)}
        shares = (f"model_share/{update.client}" for update in round.updates)
        for name in {*shares} - {f"model_share/{client}" for client in selected}:
            round.metrics.pop(name, None)
    for update in round.updates:
        if update.decoder:
            round.state.by_client[update.client] |= add_prefix(DECODER, update.decoder)
    for owner, algorithm in name_owners(server.algorithms).items():
        with context.lend(algorithm, owner, statistics=statistics):
            algorithm.collect(round.federation, round.updates)
        with context.lend(algorithm, owner, statistics=statistics, key=(*context.key, owner, 1)):
            adjusted = algorithm.adjust(round.federation, aggregate)
            aggregate = _check_step(adjusted, f"{algorithm.name}.adjust", round).clone()
    with context.lend(server.optimizer, "optimizer", statistics=statistics) as optimizer:
        change = optimizer.step(aggregate, round.model.flat.clone())
        change = _check_step(change, f"{optimizer.name}.step", round)
    return Step(change, round.model.flat + change, statistics)


def _check_step(step: object, who: str, round: Round) -> Tensor:
    if not isinstance(step, Tensor) or step.shape != round.model.flat.shape:
        found = tuple(step.shape) if isinstance(step, Tensor) else type(step).__name__
        raise RunError(f"{who} returns {found}. Return a tensor of ({round.model.size},).")
    return step.detach()


def try_rule(round: Round, updates: list[Update]) -> tuple[Tensor, list[int] | None]:
    """What the rule would make of these updates, and whom it would keep. Nothing is remembered."""
    aggregate, _, selected = apply_rule(round.fork("aggregator/", "last_step"), updates, trial=True)
    return aggregate, selected


def apply_rule(
    round: Round, updates: list[Update], trial: bool = False
) -> tuple[Tensor, State, list[int] | None]:
    """The aggregate, the statistics but for a `trial`, and the clients kept if the rule selects."""
    tensors = round.state.tensors
    rule = deepcopy(round.server.aggregator) if trial else round.server.aggregator
    clients, deltas, examples = _stack_rows(round, updates, copied=trial)
    records = read_records(tensors)
    noted = torch.tensor([records.get(client, 0.0) for client in clients], dtype=torch.float64)
    with round.context.lend(rule, "aggregator", clients=clients):
        result = rule(deltas, examples, tensors.get("last_step"), noted)
        statistics = {} if trial else _settle_statistics(round, updates)
    tensors["last_step"] = result.step.detach().clone()
    if result.records is not None:
        records |= zip(clients, result.records.tolist(), strict=True)
        tensors["recorded"] = torch.tensor(list(records), dtype=torch.uint64)
        tensors["records"] = torch.tensor(list(records.values()), dtype=torch.float64)

    selected = None
    if result.selected is not None:
        answered = {update.client for update in updates}
        selected = [clients[row] for row in result.selected if clients[row] in answered]
    return result.step.detach().clone(), statistics, selected


def _stack_rows(
    round: Round, updates: list[Update], copied: bool
) -> tuple[list[int], Tensor, Tensor]:
    """The clients that the rule is to weigh, with their updates and their claimed examples."""
    tensors = round.state.tensors
    if round.means:  # their mean stands for them all
        mean = round.means[DELTA]
        return [updates[0].client], mean.value[None], torch.tensor([float(mean.weight)])
    if reuse := round.server.aggregator.reuse:
        clients = _keep_latest(updates, round.number, reuse, tensors)
        deltas = torch.stack([tensors[f"latest/{client}/delta"] for client in clients])
        examples = torch.cat([tensors[f"latest/{client}/examples"].cpu() for client in clients])
        return clients, deltas, examples
    clients = [update.client for update in updates]
    if not round.server.timing.waits_for_all:  # some may be from earlier rounds
        return clients, torch.stack([u.delta for u in updates]), _count_examples(updates)
    rows = [round.rows[client] for client in clients]
    whole = len(rows) == len(round.deltas) and not copied
    return clients, round.deltas if whole else round.deltas[rows], _count_examples(updates)


def _keep_latest(updates: list[Update], number: int, rounds: int, tensors: State) -> list[int]:
    """Note these updates, forget those over so many `rounds` old, and say whose are left."""
    for update in updates:
        latest = {"delta": update.delta.clone(), "examples": _count_examples([update])}
        tensors |= add_prefix(f"latest/{update.client}/", latest | {"round": torch.tensor(number)})
    clients = []
    for client in sorted({int(name.split("/")[0]) for name in select("latest/", tensors)}):
        if number - int(tensors[f"latest/{client}/round"]) <= rounds:
            clients.append(client)
        else:
            for name in select(f"latest/{client}/", tensors):
                del tensors[f"latest/{client}/{name}"]
    return clients


def read_records(tensors: State) -> dict[int, float]:
    """What the rule has noted of each client."""
    if "records" not in tensors:
        return {}
    return dict(zip(tensors["recorded"].tolist(), tensors["records"].tolist(), strict=True))


def _settle_statistics(round: Round, updates: list[Update]) -> State:
    if round.means:
        means = {name: round.means[name].value for name in round.model.statistics}
        updates = [replace(updates[0], examples=1, statistics=means)]
    return combine_statistics(updates, round.model, round.server.aggregator)


def combine_statistics(updates: list[Update], model: Layout, aggregator: Aggregator) -> State:
    """The normalisation statistics, each in its own type: an integer counter stays one."""
    combined = {}
    examples = _count_examples(updates)
    for name, old in model.statistics_of(model.state).items():
        rows = torch.stack([update.statistics[name].flatten() for update in updates])
        value = aggregator.statistics(rows.double(), examples).view(old.shape)
        combined[name] = (value if old.is_floating_point() else value.round()).to(old.dtype)
    return combined


def _count_examples(updates: list[Update]) -> Tensor:
    return torch.tensor([update.examples for update in updates], dtype=torch.float64)
