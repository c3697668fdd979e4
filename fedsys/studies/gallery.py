"""A run's heatmaps and masks, cut from their sheets so that the captions can be set as text."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from fedsys.errors import InputError
from fedsys.studies import charts
from fedsys.studies.charts import ReportFigure, Sample
from fedsys.studies.results import Run
from fedsys.system.sheets import Strip, read_strips
from fedsys.system.terminal import printable


def draw_galleries(run: Run) -> Iterator[ReportFigure]:
    evidence = "Red is the most evidence for the answer, and blue the least."
    for path, name, title, caption in [
        (run.folder.heatmaps, "esc", "Heatmaps", evidence),
        (run.folder.masks, "masks", "Masks", "All but the background is tinted by its class."),
    ]:
        if not path.exists():
            continue
        try:
            with Image.open(path, formats=["PNG"]) as sheet:
                pixels, strips = np.asarray(sheet.convert("RGB")), read_strips(sheet)
        except (OSError, ValueError, Image.DecompressionBombError):
            raise InputError(f"{path} is damaged. Copy it again, or delete it.") from None
        samples = [_cut_out(pixels, strip) for strip in strips]
        figure = charts.plot_samples(samples) if samples else charts.plot_picture(pixels)
        yield ReportFigure(name, title, caption, figure, samples=samples)


def _cut_out(pixels: np.ndarray, strip: Strip) -> Sample:
    boxes = strip.panels.items()
    panels = {printable(name): pixels[y : y + h, x : x + w] for name, (x, y, w, h) in boxes}
    return Sample(printable(strip.title), panels)
