from devices import COLOURS, SETTINGS, Site

from fedsys.app import backdoors
from fedsys.evaluation import scan

FOUR = COLOURS | {"grey": (100, 100, 100)}


def test_a_suspect_model_is_delivered_and_goes_live_nowhere(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "STEPS", 1)
    monkeypatch.setattr(backdoors, "find_suspects", lambda triggers: triggers[2:3])
    monkeypatch.setattr(backdoors, "keep_working", list)
    site = Site(tmp_path).add("a", 5, FOUR).add("b", 5, FOUR).add("c", 5, FOUR)
    words = f"rounds=1 data.path={next(tmp_path.glob('a-*/data'))}"
    base = SETTINGS.replace("blue]", "blue,grey]")
    site.run(words, base=base)
    assert "Suspected of a backdoor: class 2." in (tmp_path / "run/run.log").read_text("utf-8")
    assert list(site.models("a").glob("run-*"))
    assert not (site.models("a") / "latest").exists()

    site.run(f"{words} deploy.scan=false", base=base, resume=True)
    assert (site.models("a") / "latest").exists()
