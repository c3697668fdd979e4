"""Packs the fedsys that is running as a wheel, since a machine can get it from no index.

It requires only what a device needs. Its extra `server` has the rest.
"""

import re
from functools import cache
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fedsys.system.files import list_bundled
from fedsys.system.imports import PACKAGES

ROOT = Path(__file__).parents[2]
UNNEEDED = ("flwr", "nir", "ray")
"""Real machines have no use for Ray or NIR, and their Flower follows from the transport."""
EXTRAS = re.compile("; extra == '(export|server|watch)'$")
"""The server makes an ONNX file of each model, with which a device watches."""
SERVER_ONLY = (
    "hatchling",
    "jinja2",
    "matplotlib",
    "onnx>",
    "onnxscript",
    "spikingjelly",
    "tensorboard",
)
"""SpikingJelly requires TensorBoard and Matplotlib, and the fused kernels do without it."""


def list_libraries(is_server: bool) -> list[str]:
    """What a machine needs beside Flower, also if this fedsys came from such a wheel."""
    lines = {EXTRAS.sub("", line) for line in requires("fedsys") or ()}
    unneeded = UNNEEDED if is_server else UNNEEDED + SERVER_ONLY
    return sorted(own for own in lines if "extra ==" not in own and not own.startswith(unneeded))


@cache
def build_wheel() -> tuple[str, bytes]:
    """Its name and its bytes, which are the same each time, so that an upgrade can be repeated."""
    from hatchling.builders.wheel import WheelBuilder  # a device lacks it

    places = {
        str(path): path.relative_to(ROOT).as_posix()
        for package in ("fedsys", *PACKAGES)
        for pattern in ("*.py", "*.jinja")
        for path in sorted((ROOT / package).rglob(pattern))
    }
    for folder in ("configs", "configs/studies", "datasets"):
        places |= {
            str(path): f"fedsys/{folder}/{path.name}" for path in list_bundled(folder).values()
        }
    for_server = [line for line in list_libraries(is_server=True) if line.startswith(SERVER_ONLY)]
    project = {
        "name": "fedsys",
        "version": version("fedsys"),
        "requires-python": ">=3.11",
        "dependencies": list_libraries(is_server=False),
        "optional-dependencies": {"server": for_server},
        "scripts": {"fedsys": "fedsys.app.cli:main"},
    }
    targets = {"wheel": {"force-include": places, "bypass-selection": True}}
    config: Any = {"project": project, "tool": {"hatch": {"build": {"targets": targets}}}}
    with TemporaryDirectory() as scratch:
        (built,) = map(Path, WheelBuilder(scratch, config=config).build(directory=scratch))
        return built.name, built.read_bytes()
