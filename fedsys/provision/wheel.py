"""Packs the fedsys that is running as a wheel, since a machine can get it from no index.

It requires only what a device needs. Its extra `server` has the rest.
"""

import io
from base64 import urlsafe_b64encode
from functools import cache
from hashlib import sha256
from importlib.metadata import requires, version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from fedsys.system.files import bundled
from fedsys.system.imports import PACKAGES

ROOT = Path(__file__).parents[2]
SIMULATION_ONLY = ("flwr", "ray")
"""Real machines have no use for Ray, and their Flower follows from the transport."""
SERVER_ONLY = ("jinja2", "matplotlib", "scikit-learn", "spikingjelly", "tensorboard")
"""SpikingJelly requires TensorBoard and Matplotlib, and the fused kernels do without it."""
FOR_SERVER = '; extra == "server"'


def libraries(is_server: bool) -> list[str]:
    """What a machine needs beside Flower, also if this fedsys came from such a wheel."""
    lines = (line.removesuffix(FOR_SERVER) for line in requires("fedsys") or ())
    unneeded = SIMULATION_ONLY if is_server else SIMULATION_ONLY + SERVER_ONLY
    return [line for line in lines if "extra ==" not in line and not line.startswith(unneeded)]


def wheel_name() -> str:
    return f"fedsys-{version('fedsys')}-py3-none-any.whl"


@cache
def wheel() -> bytes:
    files = {
        path.relative_to(ROOT).as_posix(): path.read_bytes()
        for package in ("fedsys", *PACKAGES)
        for pattern in ("*.py", "*.jinja")
        for path in sorted((ROOT / package).rglob(pattern))
    }
    for folder in ("configs", "configs/studies", "datasets"):
        files |= {f"fedsys/{folder}/{p.name}": p.read_bytes() for p in bundled(folder).values()}

    info = f"fedsys-{version('fedsys')}.dist-info"
    about = {
        "METADATA": _metadata(),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nfedsys = fedsys.app.cli:main\n",
    }
    files |= {f"{info}/{name}": text.encode() for name, text in about.items()}
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for name, data in files.items():
            archive.writestr(ZipInfo(name), data, ZIP_DEFLATED)
    return packed.getvalue()


def _metadata() -> str:
    lines = ["Metadata-Version: 2.1", "Name: fedsys", f"Version: {version('fedsys')}"]
    lines += ["Provides-Extra: server"]
    for line in libraries(is_server=True):
        lines.append(f"Requires-Dist: {line}{FOR_SERVER if line.startswith(SERVER_ONLY) else ''}")
    return "\n".join(lines) + "\n"


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(sha256(data).digest()).decode().rstrip("=")
