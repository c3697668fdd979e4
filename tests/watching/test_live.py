"""A camera that comes and goes, and a model that changes under the watch."""

import threading
from contextlib import closing
from itertools import takewhile
from pathlib import Path

import pytest
from PIL import Image
from videos import GREEN, RED, make_model, serve_camera

from fedsys.runtime.nodes.shelf import FILES, Shelf
from fedsys.watching import ONNX, video
from fedsys.watching.detector import make_detector, open_onnx
from fedsys.watching.following import Follower


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(video, "PAUSES", (0.01, 0.01))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def is_red(frame):
    return frame.picture.getpixel((0, 0))[0] > 128


def test_a_camera_is_tried_until_it_answers_and_again_when_it_hangs_up(caplog):
    with serve_camera(503, [GREEN] * 2, 503, [RED] * 2) as camera:
        source = video.find_source(f"http://admin:secret@{camera}/eye?token=secret")
        with closing(source.read(100)) as frames:
            assert [is_red(next(frames)) for _ in range(4)] == [False, False, True, True]
    assert caplog.text.count(f"http://{camera}/eye is back") == 2
    assert "secret" not in caplog.text


def test_a_camera_that_falls_silent_is_given_up_and_tried_again(monkeypatch):
    monkeypatch.setattr(video, "TIMEOUT", 0.3)
    over = threading.Event()
    silence = iter(over.wait, True)
    with serve_camera(silence, *[[RED]] * 50) as camera:
        with closing(video.find_source(f"http://{camera}").read(100)) as frames:
            assert is_red(next(frames))
        over.set()


def test_a_slow_model_gets_the_newest_frames(monkeypatch, caplog):
    all_read = threading.Event()
    monkeypatch.setattr(
        video.log, "warning", lambda text, *_: text.startswith("No picture") and all_read.set()
    )
    with (
        serve_camera([GREEN] * 200 + [RED]) as camera,
        closing(video.find_source(f"http://{camera}").read(100)) as frames,
    ):
        first = next(frames)
        assert all_read.wait(60)
        stale = [] if is_red(first) else list(takewhile(lambda frame: not is_red(frame), frames))
    assert len(stale) < video.BACKLOG


def test_a_promotion_and_a_rollback_are_followed_and_a_broken_model_is_not(caplog):
    shelf, picture = Shelf(Path("models")), Image.new("RGB", (8, 8), (255, 0, 0))
    files = {"first": make_model(1), "second": make_model(2), "broken": b"no graph"}
    names = {n: shelf.add(n, dict.fromkeys(FILES, b"") | {ONNX: f}) for n, f in files.items()}
    shelf.promote(names["first"])
    model = Follower(
        Path("models/latest"), lambda p: make_detector(p.name, open_onnx(p / ONNX), None)
    )

    def settle():
        model.find_current()
        model._loading.join()
        return model.find_current().name, model.find_current().measure(picture)

    shelf.promote(names["second"])
    assert settle() == (names["second"], 2)
    shelf.roll_back()
    assert settle() == (names["first"], 1)
    shelf.promote(names["broken"])
    assert settle() == (names["first"], 1)
    assert "stays in use" in caplog.text
