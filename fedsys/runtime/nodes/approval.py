"""Holds what the server asks of a device against the settings that the operator has signed.

The device's SuperNode has checked the signature, before any code of the run was loaded.
"""

import json
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message, MessageType

from attacks.base import LocalAttack
from fedsys.errors import InputError
from fedsys.experiment.config import (
    FlatConfig,
    find_config,
    flatten,
    parse_yaml,
    read_config,
    to_layer,
)
from fedsys.experiment.private import RANGES
from fedsys.experiment.registry import list_plugins
from fedsys.experiment.resolution import assemble, override
from fedsys.experiment.schema import Experiment
from fedsys.flower.messages import Parts, read_parts
from fedsys.privacy.clients import Clipping
from fedsys.privacy.samples import OWNER, PrivateDescent
from fedsys.runtime.messages import read_run
from fedsys.runtime.signatures import SETTINGS, VERIFIED
from fedsys.training.algorithm import Plain, name_owners
from fedsys.training.hooks import Job
from strategies.act import ACTSettings
from strategies.attacked import Attacking
from strategies.steps import STEPS

SERVER_ONLY = ("aggregator.", "server_optimizer.", "metric.", "timing.", "selection.", "delay.path")
"""A node does not read these sections, so it needs no plug-in of theirs."""
FITTED = ["partition.clients", *RANGES, "data.reader_version", "train.earlier_ends"]
"""The numbers that the server takes from its data, or from the run that it resumes."""
SERVERS_PATHS = ("data.path", "data.test_path", "model.init", "model.path")


def for_nodes(layer: FlatConfig) -> FlatConfig:
    return {key: value for key, value in layer.items() if not key.startswith(SERVER_ONLY)}


def check_message(message: Message, context: Context) -> None:
    """Raises InputError before anything that the message names is imported."""
    if not context.run_config.get(VERIFIED):  # a trial on Flower's stock SuperNode
        return
    signed = str(context.run_config[SETTINGS])
    own_data = "data-path" in context.node_config
    experiment = _approved(signed, read_run(message).experiment, own_data)
    if message.metadata.message_type.partition(".")[0] == MessageType.TRAIN:
        _check_job(experiment, read_parts(message))


def check_model(config: bytes, context: Context) -> None:
    """A delivered model's config says which classes `fedsys predict` will import."""
    if context.run_config.get(VERIFIED):
        path = Path("config.yaml")
        delivered = for_nodes(to_layer(parse_yaml(config, path), path))
        own = _signed(str(context.run_config[SETTINGS])).plugins()
        for name in list_plugins(delivered):
            if name not in own:
                raise _unsigned("a part of its model", name)


def read_signed_rule(context: Context) -> Experiment | None:
    """The signed experiment with its aggregator, if that is the mean."""
    settings = str(context.run_config[SETTINGS])
    values = {key: value for layer in _read_layers(settings) for key, value in layer.items()}
    if values.get("aggregator.name", "mean") != "mean":
        return None
    keys = (f"aggregator.{field}" for field in ("before", "reuse", "divisor"))
    return override(_signed(settings), {key: values[key] for key in keys if key in values})


def check_protection(experiment: Experiment, job: Job) -> None:
    """The last of a private job's hooks keeps the run's promise, whatever else the server says."""
    if not 1 <= job.round <= experiment.rounds:  # which would set its learning rate
        raise _unsigned("the round", job.round)
    last = list(job.hooks.values())[-1:]
    is_kept = last and isinstance(last[0], PrivateDescent | Clipping)
    if experiment.is_private and not (is_kept and last[0].promise == experiment.privacy):  # type: ignore[attr-defined]
        raise InputError("The server's job lacks the privacy that the run has promised.")


@lru_cache(maxsize=1)
def _read_layers(settings: str) -> list[FlatConfig]:
    preset, layers = json.loads(settings)
    return [*(read_config(find_config(preset)) if preset else []), *layers]


def _signed(settings: str) -> Experiment:
    return assemble(*map(for_nodes, _read_layers(settings)))


@lru_cache(maxsize=1)
def _approved(settings: str, config: str, own_data: bool) -> Experiment:
    experiment = _signed(settings)
    signed = flatten(experiment.as_config())
    told = for_nodes(flatten(json.loads(config)))
    in_time = ("encoder.name", "model.steps") if told.get("encoder.name") == "none" else ()
    keys = [key for key in (*FITTED, *in_time) if not (experiment.is_private and key in RANGES)]
    fitted = {key: told[key] for key in keys if told.get(key) != signed.get(key)}
    expected = for_nodes(flatten(override(experiment, fitted).as_config()))

    def check(config: FlatConfig) -> None:
        for key, value in config.items():
            # Such a device never opens these, and the signer's machine may spell them otherwise.
            unread = own_data and key in SERVERS_PATHS and value and expected.get(key)
            if value != expected.get(key, ...) and not unread:
                raise _unsigned(key, value)

    check(told)
    check(for_nodes(flatten(assemble(told).as_config())))  # with the defaults of what is left out
    return experiment


def _check_job(experiment: Experiment, parts: Parts) -> None:
    """It has the parts that every client runs, and after them only those that some may get."""
    strategy, hooks = experiment.build_strategy(), parts.hooks
    for told, codec in zip(parts.codecs, (strategy.codec, strategy.downlink), strict=True):
        if told != (codec.model_dump_json() if codec else None):
            raise _unsigned("its codec", told)
    usual = name_owners(experiment.algorithms) | strategy.hooks
    signed = [(o, hook.model_dump_json()) for o, hook in usual.items() if type(hook) is not Plain]
    if hooks[: len(signed)] != signed:
        raise _unsigned("its algorithms", hooks)
    for owner, hook in hooks[len(signed) :]:
        if not _may_add(owner, hook, experiment):
            raise _unsigned(f"its {owner!s:.40}", hook)


def _may_add(owner: str, hook: str, experiment: Experiment) -> bool:
    attack = experiment.attack
    if owner == "act" and isinstance(experiment.act, ACTSettings):
        return json.loads(hook)["name"] == "act"  # with any budget
    if owner == STEPS and experiment.train.min_steps:
        return json.loads(hook)["name"] == STEPS  # with any number up to the model's
    if owner == OWNER and experiment.is_private:  # `check_protection` looks at the rest
        return json.loads(hook)["name"] in ("private-descent", "clipping")
    if owner == "attack" and isinstance(attack, LocalAttack):
        variants = map(attack.for_attacker, range(experiment.partition.clients))
        return hook in (Attacking(attack=variant).model_dump_json() for variant in variants)
    return False


def _unsigned(what: str, value: object) -> InputError:
    return InputError(f"The server gives {what} as {value!r:.120}, which was not signed.")
