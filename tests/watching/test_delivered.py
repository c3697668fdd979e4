"""What a deployed device watches with."""

import json
import sys

import pytest
from devices import Site
from videos import GREEN, RED, write_clip

import fedsys
from fedsys.watching import ONNX

BASE = "data.name=fire data.image_size=8 model.name=mlp data.validation=0.3 eval.false_alarms=0.2"
WORDS = "rounds=1 train.epochs=5"


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for each, name in enumerate("abc", 10):
        site.add(name, each, {"no_fire": (0, 200, 0), "fire": (200, 0, 0)})
    return site


@pytest.mark.slow
def test_a_device_gets_an_onnx_file_that_raises_the_alarm_of_its_run(
    site, cli, capsys, monkeypatch
):
    latest, clip = site.models("a") / "latest", write_clip("clip.mp4", (GREEN, 2), (RED, 2))

    def watch():
        capsys.readouterr()
        _, out, err = cli("watch", latest, clip)
        assert out, err
        return json.loads(out)

    site.run(WORDS, base=BASE, onnx=False)
    assert not (latest / ONNX).exists()
    in_torch = watch()

    site.run(WORDS, base=BASE, resume=True, onnx="auto")
    monkeypatch.setitem(sys.modules, "fedsys.app.watching", None)
    exported = watch()
    assert exported["model"] == in_torch["model"] == latest.resolve().name
    assert exported["time"] == in_torch["time"] == 2.5
    assert exported["confidence"] == pytest.approx(in_torch["confidence"], abs=1e-3)


def test_a_device_with_a_model_of_its_own_never_gets_the_global_ones_file(site, tmp_path):
    site.run(f"{WORDS} personal.weights=head", base=BASE, onnx=True)
    assert not (site.models("a") / "latest" / ONNX).exists()
    assert "a model of its own" in (tmp_path / "run/run.log").read_text()
    with pytest.raises(fedsys.InputError, match="onnx cannot be"):
        site.run(WORDS, base=BASE, onnx="maybe")
