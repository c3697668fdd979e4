"""What a threshold from a site's own quiet pictures does there, beside the run's threshold.

    python benchmarks/calibration.py fire-96.zip cair RUN ...

150 of the source's quiet pictures set it, and the rest of the source is scored, 200 times over.
"""

import csv
import io
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from PIL import Image

from fedsys.app.watching import open_network
from fedsys.watching.calibration import choose_threshold
from fedsys.watching.detector import make_detector

SCENES, DRAWS = 150, 200


def score(run, archive, rows):
    detector = make_detector(run, open_network(Path(run)), None)
    leads = np.array([detector.measure(Image.open(archive.open(row["path"]))) for row in rows])
    is_fire = np.array([row["label"] == "fire" for row in rows])
    fires, rng = leads[is_fire], np.random.default_rng(0)
    for _ in range(DRAWS):
        scenes, quiet = np.split(rng.permutation(leads[~is_fire]), [SCENES])
        thresholds = detector.threshold, choose_threshold(scenes.tolist(), 0.01)
        yield [[(fires > own).mean(), (quiet > own).mean()] for own in thresholds]


def main(data, source, *runs):
    with ZipFile(data) as archive:
        index = csv.DictReader(io.TextIOWrapper(archive.open("index.csv")))
        rows = [row for row in index if row["source"] == source]
        rates = 100 * np.mean([each for run in runs for each in score(run, archive, rows)], 0)
    for name, (recall, false) in zip(("The run's", "The site's"), rates, strict=True):
        print(f"{name} threshold: recall {recall:.1f}%, false alarms {false:.1f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
