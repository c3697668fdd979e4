"""Which runs can be private, and which can have a secure sum. Both sides decide that alike."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from attacks.base import CollusiveAttack
from fedsys.aggregation import Aggregator, Mean
from fedsys.data import Dataset
from fedsys.data.names import abridge
from fedsys.errors import InputError
from fedsys.experiment.config import flatten
from fedsys.experiment.fleet import RunInfo
from fedsys.experiment.resolution import spell
from fedsys.experiment.schema import Experiment
from fedsys.parts.layout import Layout
from fedsys.privacy.clients import ClientLevel
from fedsys.privacy.protocol import MOST_MEMBERS, Peers
from fedsys.privacy.samples import SampleLevel
from fedsys.privacy.secure_sum import Terms
from fedsys.privacy.settings import ClientPrivacy, SamplePrivacy
from fedsys.round.server import Server
from fedsys.round.timing import Synchronous, Uniform
from fedsys.system.plugins import is_own
from fedsys.training import Algorithm, FedProx
from fedsys.training.algorithm import Plain
from strategies.act import ACTSettings

RANGES = ("data.white_level", "data.sensor_size")
"""Unless they are set, a reader takes them from its greatest sample."""
FEWEST_DEVICES = 3
"""Of two, each could work out the other's update from the next model."""


# Differential privacy.


def protect(server: Server, experiment: Experiment, account: Path) -> Server:
    """The server with the run's privacy as its last method. It may keep an `account` there."""
    privacy = experiment.privacy
    if isinstance(privacy, SamplePrivacy):
        return replace(server, methods=(*server.methods, SampleLevel(privacy)))
    if isinstance(privacy, ClientPrivacy):
        strategy = experiment.strategy
        level = ClientLevel(privacy, strategy.fraction, strategy.build().codec, account)
        return level.protect(server)
    return server


def refuse_uncovered(experiment: Experiment, on_devices: bool) -> None:
    """Raises InputError if a setting would let out what the guarantee cannot cover."""
    if not experiment.is_private:
        return
    config = flatten(experiment.as_config())
    for key, applies, reason in _list_leaks(experiment, on_devices):
        if applies:
            setting = f"{key}={spell(config.get(key))}"
            raise InputError(
                f"privacy.level={experiment.privacy.level} cannot cover {setting}, as {reason}. "
                "Change one of the two."
            )


def _list_leaks(experiment: Experiment, on_devices: bool) -> Iterator[tuple[str, object, str]]:
    privacy, strategy, personal = experiment.privacy, experiment.strategy, experiment.personal
    own_models = "clients' own models and scores have no noise"
    yield "personal.weights", not experiment.has_global_model, own_models
    yield "personal.finetune", personal.finetune, own_models
    yield "personal.score", personal.score, own_models
    is_known = all(type(own) in (Plain, FedProx) for own in experiment.algorithms)
    yield "algorithm.name", not is_known, "only plain and fedprox send and keep nothing else"
    has_act = isinstance(experiment.act, ACTSettings)
    yield "act.enabled", has_act, "its masks follow from Fisher values that have no noise"
    yield "strategy.name", strategy.name == "fttq", "it trains scales beside the weights"
    yield "train.min_steps", experiment.train.min_steps, "it follows from how much data each holds"
    needs_data = "the server needs test data of its own where devices send no scores"
    yield "data.path", on_devices and not experiment.data.path, needs_data

    if isinstance(privacy, SamplePrivacy):
        yield "train.balance", experiment.train.balance, "all samples must have the same chance"
        yield "train.cuda_graphs", experiment.train.cuda_graphs, "its batches vary in size"
        limits = on_devices and experiment.partition.max_samples
        yield "partition.max_samples", limits, "one more sample would change which are chosen"
    elif isinstance(privacy, ClientPrivacy):
        keeps = "the run would save what each client has left out"
        yield "strategy.name", strategy.name not in ("fedavg", "topk", "randk", "fedpaq"), keeps
        yield "strategy.error_feedback", getattr(strategy, "error_feedback", False), keeps
        key = _find_other_rule(experiment.aggregator)
        yield key or "", key, "the noise is for a plain sum"
        sees = isinstance(experiment.attack, CollusiveAttack)
        yield "attack.name", sees, "these attackers see the others' updates, which have no noise"
        yield "delay.d_max", experiment.delay.d_max, "being late would tell of a client's data"
        if key := _find_other_timing(experiment):
            yield key, True, "the noise is for all the clients that are drawn"
        is_uniform = type(experiment.selection) is Uniform
        yield "selection.name", not is_uniform, "all clients must have the same chance"
        no_clock = "such a run has no clock"
        yield "delay.dropout", np.any(experiment.delay.dropout), no_clock
        yield "delay.offline_hours", np.any(experiment.delay.offline_hours), no_clock
        yield "delay.path", experiment.delay.path, no_clock
        samples = strategy.fraction < 1
        hidden = "who is drawn has to stay secret"
        yield "strategy.fraction", samples and on_devices, f"{hidden}, and a network shows it"
        yield "privacy.secure_sum", samples and privacy.secure_sum is True, hidden
        yield "downlink.name", samples and experiment.downlink.build(), hidden
        yield "deploy.min_replies", samples and experiment.deploy.min_replies, hidden
        is_lax = privacy.delta * experiment.partition.clients >= 1
        yield "privacy.delta", is_lax, "that would allow for publishing one of so many clients"


def _find_other_rule(rule: Aggregator) -> str | None:
    """The key by which it is more than a mean, if any."""
    if type(rule) is not Mean:
        return "aggregator.name"
    others = {
        "before": rule.before != "none",
        "reuse": rule.reuse,
        "divisor": rule.divisor != "all",
    }
    return next((f"aggregator.{field}" for field, is_set in others.items() if is_set), None)


def _find_other_timing(experiment: Experiment) -> str | None:
    """The key by which the server does not wait for all, if any."""
    if experiment.timing.waits_for_all:
        return None
    return "timing.overdraw" if type(experiment.timing) is Synchronous else "timing.name"


def refuse_telling_model(experiment: Experiment, model: Layout) -> None:
    """What a network takes from its data beside its gradients would go around the noise."""
    level = f"privacy.level={experiment.privacy.level}"
    if model.statistics:
        remedy = "Use a network with no batch normalisation, such as one with nn.GroupNorm."
        if getattr(experiment.model, "groups", None) == 0:
            remedy = "Set model.groups=4."
        elif getattr(experiment.model, "batch_norm", False):
            remedy = "Set model.batch_norm=false."
        raise InputError(
            f"{level} cannot cover the statistics of model.name={experiment.model.name}, such as "
            f"{model.statistics[0]}. {remedy}"
        )


def refuse_telling_data(experiment: Experiment, dataset: Dataset) -> None:
    """What a reader has taken from some samples, and applies to all."""
    level = f"privacy.level={experiment.privacy.level}"
    for key in RANGES:
        if key in dataset.remarks.settled and not getattr(experiment.data, key.split(".")[1]):
            raise InputError(f"{level} cannot cover a {key} that follows from the samples. Set it.")
    if unlisted := list_unlisted(experiment, dataset):
        raise InputError(
            f"{level} cannot cover the categories of {abridge(unlisted)}, which the model would "
            "name. List all columns in data.features, as `fedsys data` prints them."
            + " Also set data.validation, such as 0.05, for the scaling."
            * (not dataset.validation)
        )


def list_unlisted(experiment: Experiment, dataset: Dataset) -> list[str]:
    """The columns whose categories come from the rows, and not from the config."""
    listed = set(getattr(experiment.data, "features", None) or ())
    return [c.name for c in dataset.columns if c.categories and not listed.issuperset(c.features)]


# Secure sums.


def find_obstacle(experiment: Experiment, devices: int) -> str | None:
    """Why the server has to see single updates, if it has. The fleet has so many `devices`."""
    config = flatten(experiment.as_config())
    codec = experiment.strategy.build().codec
    asked = round(experiment.strategy.fraction * min(devices, experiment.partition.clients))
    asked = min(max(asked, experiment.deploy.min_replies or 1), devices)
    halves = ("extras", "broadcast", "collect")
    kinds = map(type, experiment.algorithms)
    has_half = any(
        getattr(k, name) is not getattr(Algorithm, name) for k in kinds for name in halves
    )
    delay, is_dropped = experiment.delay, "drops some after they have come"
    is_linear = not codec or (codec.is_linear and not is_own(codec.name))
    rule, timing = _find_other_rule(experiment.aggregator), _find_other_timing(experiment)
    for key, applies, reason in (
        (rule, rule, "compares them"),
        (timing, timing, "steps before all whose masks cancel have answered"),
        ("delay.dropout", np.any(delay.dropout), is_dropped),
        ("delay.offline_hours", np.any(delay.offline_hours), is_dropped),
        ("delay.path", delay.path and _has_outages(experiment), is_dropped),
        ("strategy.name", not is_linear, "codes each in its own way, unlike randk"),
        ("act.enabled", isinstance(experiment.act, ACTSettings), "gives each its own mask"),
        ("algorithm.name", has_half, "treats each client by itself"),
        ("attack.name", isinstance(experiment.attack, CollusiveAttack), "forges from them"),
        ("delay.d_max", experiment.delay.d_max, "drops late ones after they have come"),
        ("deploy.min_replies", experiment.deploy.min_replies == 1, "lets one be all of a round"),
    ):
        if key and applies:
            return f"{key}={spell(config[key])} {reason}"
    if not FEWEST_DEVICES <= asked <= MOST_MEMBERS:
        return (
            f"a round has {asked} client(s), and a secure sum is for {FEWEST_DEVICES} to "
            f"{MOST_MEMBERS}"
        )
    return None


def _has_outages(experiment: Experiment) -> bool:
    devices = experiment.delay.devices(experiment.partition.clients, 1, experiment.seed)
    return any(device.dropout or device.offline_seconds for device in devices)


def refuse_obstacle(experiment: Experiment, devices: int) -> None:
    if experiment.privacy.secure_sum is True and (obstacle := find_obstacle(experiment, devices)):
        raise InputError(
            f"privacy.secure_sum=true, but the server has to see single updates: {obstacle}. "
            "Change one of the two."
        )


def settle_terms(experiment: Experiment, run: RunInfo, peers: Peers | None) -> Terms:
    by_examples = getattr(experiment.aggregator, "weights", None) == "examples"
    return Terms(run.run, run.experiment, by_examples, experiment.deploy.min_replies or 0, peers)
