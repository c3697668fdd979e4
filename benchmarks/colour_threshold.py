"""The baseline of fire-masks: flames by their colour alone.

python benchmarks/colour_threshold.py fire-localized-96.zip

A rule has three thresholds, and every triple of them is tried. The rule is chosen on the videos
that fire-masks was tuned on, fitted to all its training videos, and scored on its test videos.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from fedsys.data import Images
from fedsys.experiment.resolution import resolve

Rule = Callable[[np.ndarray], np.ndarray]
"""From pixels to three values from 0 to 255, each of which has to reach its threshold."""
VALIDATION = ["1", "5", "9", "13", "17"]


def convert(pixels: np.ndarray, mode: str) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels[None]).convert(mode), int)[0].T


def by_rgb(pixels: np.ndarray) -> np.ndarray:
    """R ≥ G ≥ B, with R, G and R - B high enough."""
    red, green, blue = convert(pixels, "RGB")
    return np.stack([red, green, red - blue]) * ((red >= green) & (green >= blue))


def by_ycbcr(pixels: np.ndarray) -> np.ndarray:
    """Y and Cr high enough, and Cb low enough."""
    y, cb, cr = convert(pixels, "YCbCr")
    return np.stack([y, 255 - cb, cr])


def by_hsv(pixels: np.ndarray) -> np.ndarray:
    """The hue near enough to orange, with saturation and value high enough."""
    hue, saturation, value = convert(pixels, "HSV")
    return np.stack([255 - abs((hue - 21 + 128) % 256 - 128), saturation, value])


def fit(rule: Rule, images: Images) -> np.ndarray:
    """The thresholds with the best intersection over union, from cumulative histograms."""
    cells = np.ravel_multi_index(255 - rule(images.pixels.reshape(-1, 3)), (256,) * 3)
    is_flame = images.labels.ravel() == 1
    hits, false = (
        np.bincount(cells[own], minlength=256**3).reshape((256,) * 3).cumsum(0).cumsum(1).cumsum(2)
        for own in (is_flame, ~is_flame)
    )
    return 255 - np.array(np.unravel_index((hits / (is_flame.sum() + false)).argmax(), hits.shape))


def score(rule: Rule, thresholds: np.ndarray, images: Images) -> float:
    given = (rule(images.pixels.reshape(-1, 3)) >= thresholds[:, None]).all(0)
    is_flame = images.labels.ravel() == 1
    return float((given & is_flame).sum() / (given | is_flame).sum())


def main(path: Path) -> None:
    data = resolve("fire-masks", {"data.path": path}).load_data()
    held = np.isin(data.train.owners, VALIDATION)
    scores = {}
    for rule in (by_rgb, by_ycbcr, by_hsv):
        scores[rule] = score(rule, fit(rule, data.train[~held]), data.train[held])
        print(f"{rule.__name__}: {scores[rule]:.1%} on the validation videos")
    best = max(scores, key=scores.__getitem__)
    thresholds = fit(best, data.train)
    print(f"{best.__name__} at {thresholds}: {score(best, thresholds, data.test):.1%} on the test")


if __name__ == "__main__":
    typer.run(main)
