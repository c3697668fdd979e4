"""A model that says how far a picture speaks for the alarm, and one made from an ONNX file."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fedsys.errors import InputError, unknown

NEEDS = "watch needs a model that takes a picture and gives a class."


class Network(NamedTuple):
    classify: Callable[[Image.Image], np.ndarray]
    """The logits, one for each class."""
    classes: Sequence[str]
    threshold: float | None
    """The lead over which the second of two classes is raised."""


class Detector(NamedTuple):
    name: str
    network: Network
    label: int
    """The alarm's class."""
    threshold: float

    @property
    def alarm(self) -> str:
        return self.network.classes[self.label]

    def measure(self, picture: Image.Image) -> float:
        """The alarm's lead: the logarithm of its odds against all other classes."""
        logits = self.network.classify(picture).astype(np.float64)
        return float(logits[self.label]) - float(np.logaddexp.reduce(np.delete(logits, self.label)))


def make_detector(name: str, network: Network, alarm: str | None) -> Detector:
    classes = list(network.classes)
    if len(classes) < 2:
        raise InputError(f"{name} does not choose among classes. {NEEDS}")
    if alarm is None and len(classes) > 2:
        raise InputError(f"{name} has {len(classes)} classes. Name one of them with --alarm.")
    if alarm is not None and alarm not in classes:
        raise unknown("class", alarm, classes)
    label = 1 if alarm is None else classes.index(alarm)
    detector = Detector(name, network, label, (network.threshold or 0.0) if label == 1 else 0.0)
    # No lead that is not a number is over any threshold, so the camera would stay silent.
    if not np.isfinite(detector.measure(Image.new("RGB", (8, 8), "grey"))):
        raise InputError(f"{name} gives logits that are not finite.")
    return detector


def open_onnx(path: Path) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # it mostly waits
    options.log_severity_level = 4  # it raises its errors too
    try:
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        about = session.get_modelmeta().custom_metadata_map
        classes = json.loads(about.get("classes", "[]"))
        threshold = float(about["alarm_threshold"]) if "alarm_threshold" in about else None
    except Exception as error:  # onnxruntime's share no base class
        raise InputError(f"{path} is no ONNX model: {' '.join(str(error).split()):.200}") from None
    takes, gives = (
        {o.name: o.shape for o in s} for s in (session.get_inputs(), session.get_outputs())
    )
    if len(takes.get("images", ())) != 4 or gives.get("logits", ())[1:] != [len(classes)]:
        raise InputError(f"{path} is not a whole classifier from `fedsys export`. {NEEDS}")
    _, channels, height, width = takes["images"]

    def classify(picture: Image.Image) -> np.ndarray:
        picture = picture.convert("RGB" if channels == 3 else "L")
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)
        images = np.atleast_3d(pixels).transpose(2, 0, 1)[np.newaxis] / 255
        return session.run(["logits"], {"images": images})[0][0]

    return Network(classify, classes, threshold)
