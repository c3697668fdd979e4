"""`fedsys watch`. It imports torch only for a run that has no ONNX file."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedsys.errors import InputError
from fedsys.system.files import expand_home
from fedsys.watching import ONNX

if TYPE_CHECKING:
    from fedsys.watching.detector import Network

FALSE_ALARMS = 0.01


def watch(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An ONNX file, a run, or a device's model.")
    ],
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A video file, an address, or a camera's number."),
    ],
    rate: Annotated[float, typer.Option(help="Frames to look at in a second of video.")] = 4,
    agree: Annotated[int, typer.Option(help="Frames that have to agree on an alarm.")] = 3,
    window: Annotated[int, typer.Option(help="The last frames, among which they have to.")] = 5,
    rest: Annotated[float, typer.Option(min=0, help="Quiet seconds before the next alarm.")] = 10,
    alarm: Annotated[
        str | None, typer.Option(metavar="CLASS", help="By default the second of two.")
    ] = None,
    calibrate: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Quiet scenes that set the threshold: a folder or video."
        ),
    ] = None,
    false_alarms: Annotated[
        float | None, typer.Option(help="The share of such scenes that may pass it. Default: 0.01.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Gets the frame of each alarm.")
    ] = None,
    publish: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Gets each alarm as its input.")
    ] = None,
) -> None:
    """Follow a video, a stream or a camera, and print each alarm as a line of JSON."""
    _require("av")
    from fedsys.system.terminal import show_progress
    from fedsys.watching import calibration, outlets
    from fedsys.watching.detector import Detector, make_detector
    from fedsys.watching.following import Follower
    from fedsys.watching.loop import watch_source
    from fedsys.watching.video import find_source
    from fedsys.watching.voting import Vote

    model, scenes = expand_home(model), calibrate and expand_home(calibrate)
    for path in (path for path in (model, scenes) if path and not path.exists()):
        raise InputError(f"{path} does not exist.")
    if not 0 < rate < math.inf:
        raise InputError(f"--rate cannot be {rate:g}: it should be over 0.")
    if false_alarms is not None and not (scenes and 0 < false_alarms < 1):
        raise InputError("--false-alarms goes with --calibrate, and should be between 0 and 1.")
    video, vote = find_source(source), Vote(agree, window, rest)

    def load(path: Path) -> Detector:
        detector = make_detector(path.name, _open_network(path), alarm)
        if not scenes:
            return detector
        return calibration.calibrate(detector, scenes, false_alarms or FALSE_ALARMS, rate)

    with show_progress(sys.stderr), ThreadPoolExecutor(1) as background:
        chain: list[outlets.Outlet] = [outlets.Saver(expand_home(save))] if save else []
        chain += [outlets.Publisher(publish, background)] if publish is not None else []
        watch_source(video, rate, Follower(model, load), vote, [*chain, outlets.print_line])


def _open_network(path: Path) -> "Network":
    from fedsys.watching.detector import open_onnx

    file = path / ONNX if path.is_dir() else path
    if file.exists() and (file == path or find_spec("onnxruntime")):
        _require("onnxruntime")
        return open_onnx(file)
    if not find_spec("torch"):
        raise InputError(f"Without torch, watch needs onnxruntime and a {ONNX} in {path}.")
    from fedsys.app.watching import open_network

    return open_network(path)


def _require(library: str) -> None:
    if not find_spec(library):
        raise InputError(f'watch needs {library}, which is in an extra: pip install ".[watch]"')
