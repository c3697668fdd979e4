"""A prediction, and the ESC panels that explain it."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fedsys.data.images import Images, to_input
from fedsys.data.readers.pictures import Conversion, resize
from fedsys.data.readers.sheet import Columns, write_columns
from fedsys.errors import InputError
from fedsys.evaluation.view import View
from fedsys.models import Task
from fedsys.models.isolation import isolate
from fedsys.models.semantic import SemanticNet
from fedsys.semantic.esc import SLOPE, Explainable, Explanation, average_zooms, explain
from fedsys.semantic.heatmaps import draw_sheet, overlay
from fedsys.system.sheets import note_strips, read_strips
from fedsys.tasks import Classification, Objective
from fedsys.tasks.alarms import THRESHOLD, compute_leads

MAX_PANELS = 32
SHEETS = 3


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
    threshold: float | None = None
    """The lead of the second logit over which it raises the alarm. Else the larger logit wins."""
    objective: Objective = Classification()
    columns: Columns = ()
    """Those of the table that it was trained on."""

    def input(self, picture: Image.Image) -> Tensor:
        """The picture as training would have seen it."""
        if not (self.task.side or self.task.frames):
            raise InputError("This model takes rows, not pictures. Give it a table or an array.")
        if self.task.frames:
            raise InputError(
                "This model takes event frames or time series, not pictures. Give it an .npz."
            )
        pixels = resize(picture.convert("RGB" if self.task.channels == 3 else "L"), self.task.side)
        return to_input(pixels[np.newaxis], next(self.model.parameters()).device)

    @property
    def zooms(self) -> tuple[int, ...]:
        """The enlargements over which its heatmaps are averaged."""
        return getattr(self.model, "heatmap_zooms", (1,))

    @property
    def about(self) -> dict[str, Any]:
        """What an exported file has to say beside its logits."""
        alarm = {} if self.threshold is None else {THRESHOLD: self.threshold}
        return {"classes": self.classes} | alarm | write_columns(self.columns)

    @torch.no_grad()
    def run(self, sample: Tensor) -> Tensor:
        """The outputs for a batch."""
        with isolate(self.model, len(sample), "prediction"):
            outputs = self.model(sample).cpu()
        if outputs.isnan().any() and sample.isnan().any():
            raise InputError("This model cannot fill gaps or take new categories. Fill them in.")
        return outputs

    def answer(self, sample: Tensor) -> list[str]:
        """The columns that `fedsys predict` prints for it."""
        return self.answer_all(sample)[0]

    def answer_all(self, samples: Tensor) -> list[list[str]]:
        outputs = self.run(samples)
        if self.threshold is None:
            return [self.objective.answer(output, self.classes) for output in outputs]
        return [[name, f"{share:.4f}"] for _, name, share in map(self._decide, outputs.split(1))]

    def predict(self, picture: Image.Image) -> Prediction:
        return self._decide(self.run(self.input(picture)))

    def _decide(self, logits: Tensor) -> Prediction:
        label = int(logits.argmax())
        if self.threshold is not None:
            label = int(compute_leads(logits)[0] > self.threshold)
        return Prediction(label, self.classes[label], float(logits.softmax(1)[0, label]))

    def explained(self, picture: Image.Image, slope: float = SLOPE) -> "Explained":
        if self.task.targets != "classes":
            raise InputError(f"A heatmap explains a class, and this is {self.objective.name}.")
        if not isinstance(self.model, Explainable):
            raise InputError("To be explained, a model needs activations, semantics and decide.")
        prediction = self.predict(picture)
        once = partial(explain, self.model, target=prediction.label, slope=slope)
        return Explained(
            picture, prediction, average_zooms(once, self.input(picture)[0], self.zooms)
        )

    def contact_sheet(self, images: Images) -> Image.Image:
        """The sheets of a few of the pictures, the same each time, one above the other."""
        # In the order of their classes, so that both of two are among them.
        places = np.unique(np.linspace(0, len(images) - 1, SHEETS).round().astype(int))
        shown = images[np.argsort(images.labels, kind="stable")[places]]
        sheets = [
            self.explained(Image.fromarray(pixels.squeeze())).sheet(self.classes[label])
            for pixels, label in zip(shown.pixels, shown.labels, strict=True)
        ]
        strips = [
            strip.move_down(row * sheet.height)
            for row, sheet in enumerate(sheets)
            for strip in read_strips(sheet)
        ]
        return note_strips(Image.fromarray(np.vstack(list(map(np.asarray, sheets)))), strips)


class Explained(NamedTuple):
    picture: Image.Image
    prediction: Prediction
    maps: Explanation

    def sheet(self, true_class: str | None = None) -> Image.Image:
        _, name, probability = self.prediction
        title = f"{name}, with a confidence of {probability:.0%}"
        if true_class is not None:
            title = f"True class: {true_class}. Answer: {title}"
        return draw_sheet(self.picture, self.maps, title)

    def panels(self) -> Iterator[tuple[str, Image.Image]]:
        """The combined map, then those of the strongest features, each at the picture's size."""
        picture, (_, name, probability), maps = self
        yield "combined", overlay(picture, maps.combined, f"{name} {probability:.0%}")
        for index in sorted(maps.effects.argsort(descending=True)[:MAX_PANELS].tolist()):
            yield f"feature-{index + 1}", overlay(picture, maps.features[index], f"Q{index + 1}")


def observe_heatmaps(task: Task, view: View) -> None:
    if isinstance(view.network, SemanticNet) and task.targets == "classes":
        threshold = view.metrics.get(THRESHOLD)
        model = Classifier(view.network.eval(), task, view.dataset.classes, threshold=threshold)
        view.pictures["esc"] = model.contact_sheet(view.images)
