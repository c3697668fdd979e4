"""How often a heatmap's peak lies in the flame, by video.

    python benchmarks/pointing.py RUN fire-localized-96.zip

ResNet's layer and zooms were chosen on the even-numbered videos, so the odd ones count. Grad-CAM
has the same. The last two columns are of ESC on a network with random weights: how often it points
at the flame, and its maps' rank correlation with the trained network's.
"""

import csv
import io
import sys
from collections import defaultdict
from functools import partial
from statistics import fmean
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image
from scipy.stats import spearmanr

from fedsys.app.saved import open_run
from fedsys.semantic.esc import Explanation, average_zooms, explain, margin
from fedsys.semantic.heatmaps import upsample

FIRE = 1


def grad_cam(model, image):
    """ReLU(Σ_k mean_ij(∂margin/∂A^k)·A^k)"""
    a = model.activations(image[None]).detach().requires_grad_()
    (g,) = torch.autograd.grad(margin(model.decide(model.semantics(a)), FIRE), a)
    maps = (g.mean((2, 3), keepdim=True) * a.detach()).sum(1).relu()
    return Explanation(maps, torch.ones(1), maps[0])


def hits(classifier, random, picture, flame):
    model, image = classifier.model, classifier.input(picture)[0]
    methods = [partial(explain, model, target=FIRE), partial(grad_cam, model)]
    methods.append(partial(explain, random, target=FIRE))
    maps = [average_zooms(method, image, classifier.zooms).combined for method in methods]
    ours, theirs, blind = (flame.flat[upsample(own, picture.size).argmax()] for own in maps)
    likeness = spearmanr(maps[0].flatten(), maps[2].flatten()).statistic
    return [ours, theirs, flame[picture.height // 2, picture.width // 2], blind, likeness]


def row(title, scores):
    return f"| {title} | {' | '.join(f'{100 * score:.0f}' for score in scores)} |"


def main():
    classifier, experiment = open_run(sys.argv[1])
    classifier.model.requires_grad_(False)
    random = experiment.network(classifier.task, experiment.model.describe(classifier.model)).eval()
    frames = defaultdict(list)
    with ZipFile(sys.argv[2]) as archive:
        for entry in csv.DictReader(io.TextIOWrapper(archive.open("index.csv"))):
            picture, mask = (Image.open(archive.open(entry[key])) for key in ("image", "mask"))
            flame = np.asarray(mask) > 0
            frames[int(entry["video"])].append(hits(classifier, random, picture, flame))
    videos = {video: np.mean(frames[video], 0) for video in sorted(frames)}
    print("| Video | ESC | Grad-CAM | Centre | Random weights | Correlation |")
    for title, parity in [("odd", 1), ("even", 0)]:
        half = {video: scores for video, scores in videos.items() if video % 2 == parity}
        print("\n".join(row(video, scores) for video, scores in half.items()))
        print(row(f"Mean of the {title}", map(fmean, zip(*half.values(), strict=True))))


if __name__ == "__main__":
    main()
