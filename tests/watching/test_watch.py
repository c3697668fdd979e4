"""`fedsys watch` on recordings."""

import json
import math
import os
import shlex
import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from runs import ROOT
from videos import DUSK, GREEN, RED, make_model, write_clip

from fedsys.watching import outlets
from fedsys.watching.calibration import choose_threshold
from fedsys.watching.video import find_source
from fedsys.watching.voting import Vote


@pytest.fixture
def watch(cli):
    """Gives the alarms, and what else was said."""
    Path("red.onnx").write_bytes(make_model())
    write_clip("clip.mp4", (GREEN, 3), (RED, 2))

    def call(*options, source="clip.mp4", model="red.onnx"):
        code, out, err = cli("watch", model, source, *options)
        assert code == 0, err
        return list(map(json.loads, out.splitlines())), err

    return call


def times(alarms):
    return [alarm["time"] for alarm in alarms]


def test_a_fire_raises_one_alarm_at_its_second_and_that_needs_no_torch():
    Path("red.onnx").write_bytes(make_model())
    flash, flicker = [(RED, 0.5), (GREEN, 4.5)], [(RED, 2), (GREEN, 3)] * 2
    write_clip("clip.mp4", (GREEN, 2), *flash, *flicker)
    script = "import sys; sys.modules.update(torch=None, flwr=None, pydantic=None); "
    script += "from fedsys.app.cli import main; main()"
    out = subprocess.check_output([sys.executable, "-c", script, "watch", "red.onnx", "clip.mp4"])
    (alarm,) = map(json.loads, out.splitlines())
    assert (alarm["alarm"], alarm["time"], alarm["model"]) == ("fire", 7.5, "red.onnx")
    assert alarm["confidence"] == pytest.approx(1 / (1 + math.exp(-5 * 200 / 255)), abs=0.005)


def test_the_next_alarm_comes_only_after_a_rest():
    vote = Vote(agree=2, window=3, rest=4)
    leads = [1, -1, -1, 1, -1, 1, 1, -1, -1, 1, 1, *[-1] * 6, 1, 1]
    raised = [second for second, lead in enumerate(leads) if vote.cast(second, lead, 0)]
    assert raised == [5, 18]


def test_the_files_threshold_holds_and_any_class_can_be_the_alarm(watch):
    Path("strict.onnx").write_bytes(make_model(alarm_threshold=4.5))
    assert watch(model="strict.onnx")[0] == []
    assert times(watch("--alarm", "no_fire", model="strict.onnx")[0]) == [0.5]


def test_the_frame_is_saved_and_a_command_gets_the_alarm_as_text(watch):
    name = "$(touch a); `touch b` 'c\n\"d"
    Path("odd.onnx").write_bytes(make_model(classes=["quiet", name]))
    copy = "import sys; open(sys.argv[1], 'w').write(sys.stdin.read())"
    command = shlex.join([sys.executable, "-S", "-c", copy, "$HOME; got"])
    (alarm,), _ = watch("--save", "frames", "--publish", command, model="odd.onnx")
    assert json.loads(Path("$HOME; got").read_text()) == alarm
    assert alarm["alarm"] == name and not (Path("a").exists() or Path("b").exists())
    assert Image.open(alarm["frame"]).getpixel((8, 8)) == pytest.approx(RED, abs=8)


@pytest.mark.parametrize(
    ("code", "said"), [("raise SystemExit(3)", "exited with 3"), ("while 1: 0", "was stopped")]
)
def test_a_command_that_fails_or_hangs_costs_no_alarm(watch, monkeypatch, code, said):
    monkeypatch.setattr(outlets, "TIMEOUT", 0.05 if said == "was stopped" else 60)
    alarms, err = watch("--publish", shlex.join([sys.executable, "-S", "-c", code]))
    assert (times(alarms), said in err) == ([3.5], True)


@pytest.mark.parametrize("scenes", ["quiet", "quiet/dusk.mkv"])
def test_quiet_scenes_set_a_threshold_over_the_sites_own_sunset(watch, scenes):
    Path("quiet").mkdir()
    write_clip("quiet/dusk.mkv", (GREEN, 2), ((160, 100, 20), 1))
    Image.new("RGB", (9, 9), GREEN).save("quiet/noon.png")
    Path("quiet/notes.jpg").write_text("no picture")
    write_clip("day.mp4", (GREEN, 1), (DUSK, 3), (RED, 2))
    assert times(watch(source="day.mp4")[0]) == [1.5]
    alarms, err = watch("--calibrate", scenes, source="day.mp4")
    assert (times(alarms), "That takes 99" in err) == ([4.5], True)
    assert ("notes.jpg cannot be read" in err) == (scenes == "quiet")


def test_a_still_scene_does_not_make_any_change_an_alarm_and_a_burning_one_is_doubted(watch):
    write_clip("day.mp4", (GREEN, 1), ((100, 120, 100), 2))
    Image.new("RGB", (9, 9), GREEN).save("still.png")
    assert watch("--calibrate", "still.png", source="day.mp4")[0] == []
    assert "may now miss" in watch("--calibrate", write_clip("hot.mp4", (RED, 1)))[1]


def test_new_scenes_pass_the_threshold_as_often_as_was_asked():
    draws = np.random.default_rng(0).normal(size=(4000, 40))
    passed = [new > choose_threshold(scenes, 0.1) for new, *scenes in draws.tolist()]
    assert np.mean(passed) == pytest.approx(0.1, abs=0.012)


def test_a_clip_with_no_times_or_on_its_side_is_read_as_a_player_shows_it(watch):
    write_clip("raw.h264", (GREEN, 2), (RED, 1), rate=25, codec="libx264")
    assert times(watch("--rate", "5", source="raw.h264")[0]) == [2.4]
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:, 16:] = 255
    with av.open("phone.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 8, width=32, height=16)
        stream.set_display_rotation(90)  # anticlockwise, so the right comes to the top
        clip.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels)), *stream.encode()])
    (frame,) = find_source("phone.mp4").read(1)
    assert frame.picture.size == (16, 32) and frame.picture.getpixel((8, 4))[0] > 200


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("gone.onnx clip.mp4", "gone.onnx does not exist"),
        ("clip.mp4 clip.mp4", "is no ONNX model"),
        ("half.onnx clip.mp4", "not a whole classifier"),
        ("huge.onnx clip.mp4", "not finite"),
        ("red.onnx gone.mp4", "no video file"),
        ("red.onnx red.onnx", "is no video"),
        ("red.onnx nosuch://127.0.0.1/", "does not know the protocol"),
        ("red.onnx clip.mp4 --alarm fir", "Did you mean 'fire'"),
        ("red.onnx clip.mp4 --agree 6", "from 1 to --window"),
        ("red.onnx clip.mp4 --rate nan", "--rate cannot be"),
        ("red.onnx clip.mp4 --false-alarms 0.1", "goes with --calibrate"),
        ("red.onnx clip.mp4 --calibrate empty", "no pictures or videos"),
        ("red.onnx clip.mp4 --publish no-such-program", "has to begin with a program"),
        ("red.onnx clip.mp4 --save clip.mp4", "--save cannot use"),
    ],
)
def test_a_mistake_is_named_before_the_first_frame(cli, watch, words, said):
    Path("half.onnx").write_bytes(make_model(classes=[]))
    Path("huge.onnx").write_bytes(make_model("inf"))
    Path("empty").mkdir()
    code, out, err = cli("watch", *words.split())
    assert (code, out, said in err) == (2, "", True), err


def test_the_example_refuses_a_video():
    Path("red.onnx").write_bytes(make_model())
    first, second = (Image.new("RGB", (8, 8), colour) for colour in (GREEN, RED))
    Path("videos").mkdir()
    first.save("videos/clip.gif", append_images=[second])
    first.save("videos/clip.mjpeg", "JPEG")
    write_clip("videos/clip.mp4", (RED, 1))
    command = [sys.executable, ROOT / "examples/classify_onnx.py", "red.onnx", "videos"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr.count("fedsys watch")) == (1, "", 3)


@pytest.mark.skipif(not os.environ.get("FEDSYS_TEST_FULL"), reason="needs FEDSYS_TEST_FULL=1")
def test_an_hour_takes_no_more_memory_than_a_minute(watch):
    peaks = []
    for minutes in (1, 60):
        write_clip("long.mp4", *[(GREEN, 50), (RED, 10)] * minutes, rate=4)
        tracemalloc.start()
        assert len(watch(source="long.mp4")[0]) == minutes
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 200_000


@pytest.mark.parametrize(("frames_a_second", "seen"), [(2, 20), (5, 40), (10, 40), (25, 40)])
def test_the_rate_holds_whatever_the_videos_own(frames_a_second, seen):
    write_clip("clip.mp4", (GREEN, 10), rate=frames_a_second)
    assert len(list(find_source("clip.mp4").read(4))) == seen


def test_a_watch_with_no_alarm_says_how_near_it_came(watch):
    Path("strict.onnx").write_bytes(make_model(alarm_threshold=math.log(99)))
    _, said = watch(model="strict.onnx")
    assert "at a probability over 99.00%" in said
    assert "The highest probability was 98." in said  # 1/(1 + e^(-5·200/255))
