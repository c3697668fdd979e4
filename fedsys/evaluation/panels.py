"""A prediction, and the ESC panels that explain it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fedsys.data.images import Images, as_input
from fedsys.data.pictures import Conversion, resized
from fedsys.errors import InputError
from fedsys.models import Task
from fedsys.models.isolation import isolated
from fedsys.semantic.esc import SLOPE, Explainable, explain
from fedsys.semantic.overlay import overlay

MAX_PANELS = 32
SHEET = 6


class Prediction(NamedTuple):
    label: int
    name: str
    probability: float


class Classifier(NamedTuple):
    """A network in evaluation mode, with what it takes to show it a picture."""

    model: nn.Module
    task: Task
    classes: tuple[str, ...]
    conversion: Conversion = Conversion()
    """How its training pictures became 8 bits."""

    def input(self, picture: Image.Image) -> Tensor:
        """The picture as training would have seen it."""
        if self.task.frames:
            raise InputError(
                "This model takes event frames or time series, not pictures. Use fedsys evaluate."
            )
        pixels = resized(picture.convert("RGB" if self.task.channels == 3 else "L"), self.task.side)
        return as_input(pixels[np.newaxis], next(self.model.parameters()).device)

    @torch.no_grad()
    def predict(self, picture: Image.Image) -> Prediction:
        with isolated(self.model, 1, "prediction"):
            probability, label = self.model(self.input(picture))[0].softmax(0).max(0)
        return Prediction(int(label), self.classes[label], float(probability))

    def panels(
        self, picture: Image.Image, slope: float = SLOPE, features: int = MAX_PANELS
    ) -> Iterator[tuple[str, Image.Image]]:
        """The combined map of the predicted class, then those of its strongest `features`."""
        if not isinstance(self.model, Explainable):
            raise InputError("To be explained, a model needs activations, semantics and decide.")
        label, name, probability = self.predict(picture)
        maps = explain(self.model, self.input(picture)[0], label, slope)
        yield "combined", overlay(picture, maps.combined, f"{name} {probability:.0%}")
        for index in sorted(maps.effects.argsort(descending=True)[:features].tolist()):
            yield f"feature-{index + 1}", overlay(picture, maps.features[index], f"Q{index + 1}")

    def contact_sheet(self, images: Images) -> Image.Image:
        """A few of the pictures, the same each time, above their combined maps."""
        columns = []
        for pixels in images.subsampled(SHEET).pixels:
            picture = Image.fromarray(pixels.squeeze()).convert("RGB")
            ((_, panel),) = self.panels(picture, features=0)
            columns.append(np.vstack([np.asarray(picture), np.asarray(panel)]))
        return Image.fromarray(np.hstack(columns))
