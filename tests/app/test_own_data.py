"""The quickstart on a user's own pictures and event frames."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fedsys

SIGNS = {"Céder le passage": 19, "STOP": 21, "禁止驶入": 22}
FORMS = [
    ("jpg", "RGB"),
    ("PNG", "RGBA"),
    ("webp", "RGB"),
    ("TIF", "CMYK"),
    ("bmp", "P"),
    ("ppm", "RGB"),
]


def save_untidily(pixels, number, folder):
    suffix, mode = FORMS[number % len(FORMS)]
    picture, options = Image.fromarray(pixels).resize((30 + number, 40 + 2 * number)), {}
    if number % 29 == 1:
        picture, suffix = (
            Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257),
            "png",
        )
    else:
        picture = picture.convert(mode)
    if suffix == "jpg":
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = 6
        picture = picture.rotate(90, expand=True)
    folder.mkdir(parents=True, exist_ok=True)
    picture.save(folder / f"снимок {number}.{suffix}", **options)


def test_three_traffic_signs_are_learnt_from_an_untidy_folder(real_data, capsys):
    signs = np.load(real_data("belgiumts/belgiumts-28.npz"))
    images, labels = signs["x_train"], signs["y_train"]
    for name, label in SIGNS.items():
        for number, pixels in enumerate(images[labels == label][:100]):
            save_untidily(pixels, number, Path("my signs", name))
    Path("my signs/STOP/torn.jpg").write_bytes(
        Path("my signs/STOP/снимок 0.jpg").read_bytes()[:700]
    )
    Path("my signs/STOP/Thumbs.db").touch()
    overrides = {"data.name": "folder", "data.path": "my signs", "partition.clients": 3}
    run = fedsys.run(
        "quickstart", overrides | {"eval.every": 15, "model.width": 0.5}, engine="inprocess"
    )
    assert run.metrics["accuracy"] >= 0.9
    out = capsys.readouterr().out
    assert "torn.jpg" in out
    assert "1 picture(s) skipped" in out


@pytest.fixture
def events():
    """A bar that sweeps left or right: only the order of the frames tells which."""
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    frames = rng.poisson(0.05, size=(200, 4, 2, 6, 8))
    for step in range(4):
        frames[labels == 0, step, 0, :, 2 * step] += 1
        frames[labels == 1, step, 0, :, 6 - 2 * step] += 1
    np.savez("events.npz", x=frames, y=labels)
    return {"data.name": "folder", "data.path": "events.npz", "partition.clients": 2}


def test_event_frames_go_into_a_spiking_network_as_they_are(events):
    run = fedsys.run("quickstart", events, engine="inprocess")
    assert run.metrics["accuracy"] >= 0.9
    assert fedsys.evaluate(run)["loss"] == run.metrics["loss"]
    frames = torch.rand(3, 4, 2, 8, 8)
    assert torch.equal(fedsys.load(run).encode(frames), frames.transpose(0, 1).flatten(0, 1))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"train.webp": True}, "is for pictures"), ({"data.train_noise": 0.1}, "for pictures")],
)
def test_what_makes_no_sense_for_frames_is_refused(events, overrides, message):
    with pytest.raises(fedsys.InputError, match=message):
        fedsys.run("quickstart", events | overrides)
