"""How well a backdoor works, and a picture of its trigger."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor

from fedsys.data import Images
from fedsys.evaluation.scan import Trigger
from fedsys.evaluation.view import View

Stamp = Callable[[Tensor], Tensor]
SAMPLES = 6
HEIGHT = 192


def observe_backdoor(stamp: Stamp, target: int, source: int | None, view: View) -> None:
    """Its success is the share of stamped images that are taken for `target`.

    They are those of the `source` class, or without one those of all other classes.
    """
    labels = view.images.labels
    view.pictures["trigger"] = draw_triggers(view.images, stamp)
    if others := view.images[labels != target if source is None else labels == source]:
        answers = view.run(others, lambda inputs: view.network(stamp(inputs))).argmax(1)
        view.metrics["attack_success"] = int((answers == target).sum()) / len(others)


def draw_triggers(images: Images, stamp: Stamp) -> Image.Image:
    """A few samples, above the same with the trigger."""
    clean, _ = images.subsampled(SAMPLES).tensors()
    return _lay_out([clean, stamp(clean)])


def draw_found(images: Images, triggers: Sequence[Trigger]) -> Image.Image:
    """A row for each: its mask, the trigger on grey, and a few samples that bear it."""
    clean, _ = images.subsampled(SAMPLES).tensors(triggers[0].mask.device)
    grey = torch.full_like(clean[:1], 0.5)
    rows = [torch.cat([t.mask.expand_as(grey), t.stamp(grey), t.stamp(clean)]) for t in triggers]
    return _lay_out([row.cpu() for row in rows])


def _lay_out(batches: list[Tensor]) -> Image.Image:
    rows = [torch.cat(list(_as_pictures(batch)), -1) for batch in batches]
    pixels = (255 * torch.cat(rows, -2).clamp(0, 1)).round().byte().expand(3, -1, -1)
    sheet = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    zoom = max(1, HEIGHT * len(batches) // 2 // sheet.height)
    return sheet.resize((zoom * sheet.width, zoom * sheet.height), Image.Resampling.NEAREST)


def _as_pictures(batch: Tensor) -> Tensor:
    """Event frames are averaged over time and polarity. A time series has time going down."""
    if batch.dim() == 3:
        return batch[:, None]
    if batch.dim() == 4 and batch.shape[1] == 3:
        return batch
    if batch.dim() == 2:
        return batch.nan_to_num()[:, None, None]
    return batch.flatten(1, -3).mean(1, keepdim=True)
