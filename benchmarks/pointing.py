"""How often a heatmap's peak lies in the flame, by video.

    python benchmarks/pointing.py RUN fire-localized-96.zip

The model and the combined map were chosen on the even-numbered videos, so the odd ones count.
"""

import csv
import io
import sys
from collections import defaultdict
from statistics import fmean
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image

from fedsys.app.saved import open_run
from fedsys.semantic.esc import explain, margin
from fedsys.semantic.overlay import upsampled

FIRE = 1


def grad_cam(model, image):
    """ReLU(Σ_k mean_ij(∂margin/∂A^k)·A^k)"""
    a = model.activations(image[None]).detach().requires_grad_()
    (g,) = torch.autograd.grad(margin(model.decide(model.semantics(a)), FIRE), a)
    return (g.mean((2, 3), keepdim=True) * a.detach()).sum(1).relu()[0]


def hits(classifier, picture, flame):
    model, image = classifier.model, classifier.input(picture)[0]
    maps = explain(model, image, FIRE).combined, grad_cam(model, image)
    peaks = [flame.flat[upsampled(heatmap, picture.size).argmax()] for heatmap in maps]
    return [*peaks, flame[picture.height // 2, picture.width // 2]]


def row(title, scores):
    return f"| {title} | {' | '.join(f'{100 * score:.0f}' for score in scores)} |"


def main():
    classifier, _ = open_run(sys.argv[1])
    frames = defaultdict(list)
    with ZipFile(sys.argv[2]) as archive:
        for entry in csv.DictReader(io.TextIOWrapper(archive.open("index.csv"))):
            picture, mask = (Image.open(archive.open(entry[key])) for key in ("image", "mask"))
            frames[int(entry["video"])].append(hits(classifier, picture, np.asarray(mask) > 0))
    videos = {video: np.mean(frames[video], 0) for video in sorted(frames)}
    print("| Video | ESC | Grad-CAM | Centre |")
    for title, parity in [("odd", 1), ("even", 0)]:
        half = {video: scores for video, scores in videos.items() if video % 2 == parity}
        print("\n".join(row(video, scores) for video, scores in half.items()))
        print(row(f"Mean of the {title}", map(fmean, zip(*half.values(), strict=True))))


if __name__ == "__main__":
    main()
