"""What users' programs may rely on. A line may be added to public.txt, and never taken out."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel
from runs import ROOT, TINY
from trees import write_tree

import fedsys
from fedsys.app.cli import cli
from fedsys.experiment.registry import SECTIONS, selector
from fedsys.experiment.schema import Experiment
from fedsys.system.files import list_bundled
from fedsys.training import LocalRound
from fedsys.updates import Layout


def python_names():
    for top in ("fedsys", "strategies", "clients", "attacks"):
        for path in (ROOT / top).rglob("__init__.py"):
            package = import_module(".".join(path.parent.relative_to(ROOT).parts))
            for name in getattr(package, "__all__", ()):
                yield f"python {package.__name__}.{name}{arguments(getattr(package, name))}"


def arguments(item):
    if isinstance(item, type) and issubclass(item, BaseModel | Exception):
        return ""  # the fields of settings are config keys
    if item in (Layout, LocalRound):
        return ""  # a plug-in is given these, and never makes one
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(item).parameters.values()
    ]
    return str(inspect.Signature(bare))


def commands_of(group, prefix):
    for name, command in getattr(group, "commands", {}).items():
        yield f"{prefix} {name}"
        yield from (f"{prefix} {name} {p.opts[0]}" for p in command.params if p.opts[0][0] == "-")
        yield from commands_of(command, f"{prefix} {name}")


def commands():
    yield from (f"command {option.opts[0]}" for option in typer.main.get_command(cli).params)
    yield from commands_of(typer.main.get_command(cli), "command")
    for folder in ("configs", "configs/studies", "datasets"):
        yield from (f"{folder} {name}" for name in list_bundled(folder))


def config_keys():
    yield from (f"key {name}" for name in Experiment.model_fields if name not in SECTIONS)
    for section, (kinds, *_) in SECTIONS.items():
        for kind in kinds:
            yield from (f"key {section}.{field}" for field in kind.model_fields)
            if len(kinds) > 1:
                yield "key {}.{}={}".format(section, *selector(kind))


def metrics():
    everything = {"strategy.name": "topk", "attack.name": "ipm", "aggregator.name": "krum"}
    others = {"model.name": "semantic", "data.image_size": 16, "strategy.name": "fttq"}
    write_tree(["ann/calm", "ann/smoke", "bo/calm", "bo/smoke"], count=12)
    owners = {"data.name": "folder", "data.path": "data", "partition.kind": "natural"}
    owners |= {"data.validation": 0.3, "eval.false_alarms": 1}
    others |= {"eval.links": ["semantic"]}
    for overrides in (everything, others, owners):
        settings = TINY | {"rounds": 1, "partition.clients": 8, "data.validation": 0.1} | overrides
        for name in fedsys.run("quickstart", settings, engine="inprocess").metrics:
            yield "metric " + (name if name.startswith("energy") else re.sub("/.*", "/*", name))


def test_the_public_interface_is_the_listed_one():
    found = {*python_names(), *commands(), *config_keys(), *metrics()}
    listed = Path(__file__).with_name("public.txt").read_text("utf-8").splitlines()
    assert sorted(found) == listed


def test_help_needs_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "fedsys", "--help"]
    helped = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "sweep" in helped.stdout
    assert not re.search(r"\| +(torch|flwr|ray|numpy|pydantic)$", helped.stderr, re.MULTILINE)
