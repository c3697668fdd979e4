"""The modelled delay of any strategy's rounds."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedsys.act.delay import DeviceProfile, Work
from fedsys.runtime.records import size_of
from fedsys.updates import Rejected, checks
from strategies.wrapper import Wrapper

log = logging.getLogger("fedsys")


class Delayed(Wrapper):
    """Works out each device's delay from its real bytes and its work.

    One that is over `d_max` sits the round out, and the round takes max min(d_n, d_max).  (Eq. 13)
    `devices` is by client number, and `clients` gives each node's.
    """

    def __init__(
        self,
        strategy: Strategy,
        devices: list[DeviceProfile],
        clients: Mapping[int, int],
        d_max: float | None = None,
    ) -> None:
        super().__init__(strategy)
        self.devices, self.clients, self.d_max = devices, clients, d_max or float("inf")
        self.total = 0.0
        self.max_samples = checks.LARGEST

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self.bytes_down = {message.metadata.dst_node_id: size_of(message) for message in messages}
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord]:
        in_time, delays = [], {}
        for reply in replies:
            if reply.has_content() and reply.metadata.src_node_id in self.bytes_down:
                client = self.clients[reply.metadata.src_node_id]
                delays[client] = self.devices[client].delay(self.work(reply))
                if delays[client] > self.d_max:
                    continue
            in_time.append(reply)
        if late := sorted(client for client, delay in delays.items() if delay > self.d_max):
            log.warning(
                "round %d: clients %s are over delay.d_max, and sit out", server_round, late
            )

        arrays, metrics = super().aggregate_train(server_round, in_time)
        delay = min(max(delays.values(), default=0.0), self.d_max)
        self.total += delay
        metrics.update(late=len(late), modelled_delay=delay, modelled_total_delay=self.total)
        metrics.update({f"modelled_device_delay/{n}": delays[n] for n in sorted(delays)})
        return arrays, metrics

    def work(self, reply: Message) -> Work:
        claims = {}
        with suppress(Rejected):  # the strategy will drop the reply, and say why
            metrics = checks.only(reply.content.metric_records, "metrics")
            claims = checks.checked_metrics(metrics, self.max_samples)
        return Work(
            self.bytes_down[reply.metadata.src_node_id],
            size_of(reply),
            claims.get("samples", 0),
            claims.get("trained_share", 1),
            claims.get("fisher_samples", 0),
        )
