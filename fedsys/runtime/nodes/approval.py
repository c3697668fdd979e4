"""Holds what the server asks of a device against the settings that the operator has signed.

The device's SuperNode has checked the signature, before any code of the run was loaded.
"""

import json
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message

from attacks.base import LocalAttack
from fedsys.act.settings import ACTSettings
from fedsys.errors import InputError
from fedsys.experiment.config import (
    FlatConfig,
    find_config,
    flatten,
    parse_yaml,
    read_config,
    to_layer,
)
from fedsys.experiment.registry import SECTIONS
from fedsys.experiment.resolution import assemble, changed
from fedsys.experiment.schema import Experiment
from fedsys.parts.plugins import is_own
from fedsys.runtime.messages import RunInfo, parts_ordered
from fedsys.runtime.signatures import SETTINGS, VERIFIED

SERVER_ONLY = ("aggregator.", "server_optimizer.", "metric.")
"""A node does not read these sections, so it needs no plug-in of theirs."""
FITTED = ["partition.clients", "data.white_level", "data.sensor_size", "data.reader_version"]
FITTED += ["train.earlier_ends"]
"""The numbers that the server takes from its data, or from the run that it resumes."""
SERVERS_PATHS = ("data.path", "model.init", "model.path")


def for_nodes(layer: FlatConfig) -> FlatConfig:
    return {key: value for key, value in layer.items() if not key.startswith(SERVER_ONLY)}


def check_message(message: Message, context: Context) -> None:
    """Raises InputError before anything that the message names is imported."""
    if not context.run_config.get(VERIFIED):  # a trial on Flower's stock SuperNode
        return
    signed = str(context.run_config[SETTINGS])
    own_data = "data-path" in context.node_config
    experiment = _approved(signed, RunInfo.of(message).experiment, own_data)
    for part, ordered in parts_ordered(message).items():
        if not _may_order(part, ordered, experiment):
            raise _unsigned(f"its {part}", ordered)


def check_model(config: bytes, context: Context) -> None:
    """A delivered model's config says which classes `fedsys predict` will import."""
    if context.run_config.get(VERIFIED):
        path = Path("config.yaml")
        delivered = for_nodes(to_layer(parse_yaml(config, path), path))
        own = _signed(str(context.run_config[SETTINGS])).plugins()
        for key in (f"{title}.{section.field}" for title, section in SECTIONS.items()):
            if is_own(delivered.get(key)) and delivered[key] not in own:
                raise _unsigned(key, delivered[key])


def _signed(settings: str) -> Experiment:
    preset, layers = json.loads(settings)
    base = read_config(find_config(preset)) if preset else []
    return assemble(*map(for_nodes, [*base, *layers]))


@lru_cache(maxsize=1)
def _approved(settings: str, config: str, own_data: bool) -> Experiment:
    experiment = _signed(settings)
    signed = flatten(experiment.as_config())
    told = for_nodes(flatten(json.loads(config)))
    in_time = ("encoder.name", "model.steps") if told.get("encoder.name") == "none" else ()
    fitted = {key: told[key] for key in (*FITTED, *in_time) if told.get(key) != signed.get(key)}
    expected = for_nodes(flatten(changed(experiment, fitted).as_config()))

    def check(config: FlatConfig) -> None:
        for key, value in config.items():
            # Such a device never opens these, and the signer's machine may spell them otherwise.
            unread = own_data and key in SERVERS_PATHS and value and expected.get(key)
            if value != expected.get(key, ...) and not unread:
                raise _unsigned(key, value)

    check(told)
    check(for_nodes(flatten(assemble(told).as_config())))  # with the defaults of what is left out
    return experiment


def _may_order(part: str, ordered: str | None, experiment: Experiment) -> bool:
    attack = experiment.attack
    if part == "budget":
        return ordered is None or isinstance(experiment.act, ACTSettings)
    if part == "attack":
        ranks = range(experiment.partition.clients if isinstance(attack, LocalAttack) else 0)
        variants = (attack.for_attacker(rank).model_dump_json() for rank in ranks)  # type: ignore[union-attr]
        return ordered is None or ordered in variants
    if part == "algorithm":
        algorithm = experiment.algorithm
        return ordered == (None if algorithm.name == "plain" else algorithm.model_dump_json())
    codec = experiment.strategy.build(None).codec
    return ordered == (codec.model_dump_json() if codec else None)


def _unsigned(what: str, value: object) -> InputError:
    return InputError(f"The server gives {what} as {value!r:.120}, which was not signed.")
