"""Opens a round: what each sampled client is sent, and is asked to do."""

from collections.abc import Collection
from dataclasses import replace

from attacks.base import Attack, CollusiveAttack, LocalAttack
from fedsys.parts.randomness import seed_of
from fedsys.parts.state import prefixed
from fedsys.round.server import Server
from fedsys.round.types import Round, ServerState
from fedsys.system.hardware import empty_rows
from fedsys.training.orders import Orders
from fedsys.updates import GlobalModel
from fedsys.updates.extras import EXTRA
from strategies.budgets import Budget


def open_round(server: Server, state: ServerState, clients: list[int]) -> Round:
    number = state.round + 1
    honest = {
        client: Orders(
            number,
            server.method.codec,
            codec_key=seed_of(server.seed, number, client, "codec"),
            algorithm=server.algorithm,
            budget=server.budgets.get(client) or Budget(),
        )
        for client in clients
    }
    orders, colluders = under_attack(honest, server.attack, server.attackers)
    model = GlobalModel(state.model, server.roles)
    tensors = dict(state.tensors)
    deltas = empty_rows(len(clients), model.flat)
    round = Round(number, server.seed, model, tensors, orders, deltas, colluders, server.limits)

    downloads = server.method.downloads(round, tensors)
    with round.using(server.algorithm, "algorithm", tensors) as algorithm:
        for client in clients:
            extras = algorithm.broadcast(server.federation(model.size), client)
            downloads[client] = downloads[client] | prefixed(EXTRA, extras)
    return replace(round, downloads=downloads)


def under_attack(
    orders: dict[int, Orders], attack: Attack | None, attackers: Collection[int]
) -> tuple[dict[int, Orders], tuple[int, ...]]:
    """The orders as an attack changes them, and the clients who collude instead of training."""
    hostile = attacking(orders, attack, attackers)
    if isinstance(attack, LocalAttack):
        own = {client: attack.for_attacker(sorted(attackers).index(client)) for client in hostile}
        return orders | {client: replace(orders[client], attack=own[client]) for client in own}, ()
    if hostile and isinstance(attack, CollusiveAttack) and attack.sees == "dense":
        orders = {c: replace(own, uncompressed=bool(own.codec)) for c, own in orders.items()}
    return orders, hostile


def attacking(
    orders: dict[int, Orders], attack: Attack | None, attackers: Collection[int]
) -> tuple[int, ...]:
    """The clients that attack in the round of these orders."""
    begun = (client for client, own in orders.items() if attack and own.round >= attack.from_round)
    return tuple(client for client in begun if client in attackers)
