"""Reports and the site, opened from the disk in headless Chromium.

Each is one test with subtests, so that its pages are made once however many workers there are.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from runs import ROOT, TINY, TINY_CNN

import fedsys
from fedsys.runtime import launch

NAMES = os.environ.get("FEDSYS_TEST_BROWSER", "chromium"), "chromium-browser", "google-chrome"
CHROMIUM = next(filter(None, map(shutil.which, NAMES)), None)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH or in FEDSYS_TEST_BROWSER"),
]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--disable-quic", "--no-first-run"]
QUIET += ["--host-resolver-rules=MAP * ~NOTFOUND"]
PRINTED = 718
"""Pixels across A4, within margins of a centimetre."""
VIEWS = {"phone": (400, "screen"), "laptop": (1280, "screen"), "paper": (PRINTED, "print")}
PATIENCE = 120_000
"""Milliseconds. It only keeps a page that hangs from hanging the tests."""
MARKUP = "<b>fire"
STUDY = """
extends: quickstart
seeds: [0, 1]
model.stretch: false
attack.scale: 20
train.epochs: 4
grid:
  aggregator.name: [mean, trimmed-mean]
  attack.name: [none, sign-flip]
"""
OUT_OF_VIEW = """elements => elements.filter(element => {
  const {left, right, width} = element.getBoundingClientRect()
  return width && (left < 0 || right > document.documentElement.clientWidth + 0.5)
}).map(element => element.alt || element.innerText)"""


@pytest.fixture(scope="module")
def browser():
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox does not start
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=QUIET, chromium_sandbox=not is_root
        )


@pytest.fixture
def page(browser):
    """It fails the test if it has asked the network for anything, or met an error."""
    asked, errors = [], []
    with browser.new_context(offline=True) as context:
        context.set_default_timeout(PATIENCE)
        context.on("request", lambda request: asked.append(request.url))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda said: said.type == "error" and errors.append(said.text))
        yield context.new_page()
    assert asked and [url for url in asked if not url.startswith(("file:", "blob:"))] == []
    assert errors == []


def show(page, view):
    width, media = VIEWS[view]
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)


def out_of_view(elements):
    assert elements.count()
    return elements.evaluate_all(OUT_OF_VIEW)


def overflows(page):
    return page.evaluate("(r => r.scrollWidth > r.clientWidth)(document.documentElement)")


def run(out, preset, settings):
    return fedsys.run(preset, settings, out=out, engine="inprocess")


def check_layout(page, view):
    show(page, view)
    assert not overflows(page)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert out_of_view(page.locator("h1, h2, h3, p, dd, li, figure")) == []
    if view != "phone":
        assert out_of_view(page.locator("th, td, img")) == []
        return
    results = page.locator("table").first
    assert out_of_view(results.get_by_role("columnheader", name="Accuracy %")) == []
    results.evaluate("table => table.parentNode.scrollLeft = 10000")
    assert out_of_view(results.locator("tr > :first-child, tr > :last-child")) == []
    results.evaluate("table => table.parentNode.scrollLeft = 0")


def check_clean(page, result):
    assert f"accuracy {result.metrics['accuracy']:.2%}" in page.inner_text(".ending")
    assert "Attack" not in page.inner_text("dl")
    energy = page.locator("table").first.locator("tr > :last-child").all_inner_texts()
    assert energy == ["µJ per sample, in full", f"{result.metrics['full_energy_uj/int']:.4g}"]
    expect(page.get_by_role("img", name="Energy by layer")).to_be_visible()


def check_attacked(page, result):
    said = page.get_by_text("Under sign-flip, multi-krum let in 0 of 4 hostile updates.")
    expect(said).to_be_in_viewport()


def check_fire(page, result):
    # The dark pictures are of the second class, so each title can be held against its picture.
    brightness = """image => {
      const canvas = new OffscreenCanvas(1, 1).getContext("2d")
      canvas.drawImage(image, 0, 0, 1, 1)
      return canvas.getImageData(0, 0, 1, 1).data[0]
    }"""
    found = set()
    for sample in page.locator("#esc-1 .sample").all():
        is_dark = sample.get_by_alt_text("Picture").evaluate(brightness) < 128
        found.add(true_class := MARKUP if is_dark else "calm")
        assert sample.locator("h3").inner_text().startswith(f"True class: {true_class}. Answer: ")
        captions = sample.locator("figcaption")
        assert captions.all_inner_texts()[:2] == ["Picture", "All the evidence"]
        assert captions.last.evaluate("text => parseFloat(getComputedStyle(text).fontSize)") >= 10
    assert len(found) == 2 and not page.locator("b").count()


def check_sweep(page, folder):
    rows = fedsys.table(folder, last=True)
    marked = page.locator("table").first.locator("tr.best > :first-child").all_inner_texts()
    for attack, name in {"none": "no attack", "sign-flip": "sign-flip"}.items():
        sums = {"mean": 0, "trimmed-mean": 0}
        for row in rows:
            sums[row["aggregator.name"]] += row["accuracy"] * (row["attack.name"] == attack)
        for rule, total in sums.items():
            assert (f"{rule}, {name}" in marked) == (total == max(sums.values()))
    assert len(marked) < 4 and page.locator("details li").count() == len(rows) == 8


def test_reports_can_be_read_on_a_phone_on_a_laptop_and_on_paper(page, subtests, monkeypatch):
    labels = np.arange(60) % 2
    pixels = np.random.default_rng(0).integers(50, size=(60, 16, 16, 3))
    pixels += 200 * (1 - labels)[:, None, None, None]
    np.savez("two.npz", x=pixels.astype(np.uint8), y=np.array(["calm", MARKUP])[labels])
    data = {"data.name": "folder", "data.path": "two.npz", "data.classes": ["calm", MARKUP]}
    fire = {"data.image_size": 16, "partition.clients": 2, "rounds": 1, "act.fisher_samples": 2}
    attack = {"attack.name": "sign-flip", "attack.scale": 10, "aggregator.name": "multi-krum"}
    attack |= {"partition.clients": 8, "eval.every": 2}
    Path("study.yaml").write_text(STUDY)
    monkeypatch.setattr(launch, "find_spec", lambda name: None)  # no Ray
    made = {
        check_clean: run("clean", "quickstart", TINY | data | {"rounds": 1}),
        check_attacked: run("attacked", "quickstart", TINY_CNN | data | attack),
        check_fire: run("fire", "fire", data | fire | {"workers": 1}),
        check_sweep: fedsys.sweep("study.yaml", TINY_CNN | data, out="long_name_" * 8),
    }
    for check, result in made.items():
        page.goto(fedsys.report(result).as_uri())
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        for view in VIEWS:
            with subtests.test(f"{check.__name__}, {view}"):
                check_layout(page, view)
                check(page, result)


@pytest.fixture
def site(tmp_path):
    if built := os.environ.get("FEDSYS_TEST_SITE"):
        return ROOT / built
    command = [sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    return tmp_path


def test_the_site_is_searched_from_the_disk(site, page):
    page.goto((site / "settings.html").as_uri() + "#deploy")
    box = page.get_by_role("textbox", name="Search")
    show(page, "laptop")
    page.wait_for_function("scrollY > 2000")
    expect(box).to_be_in_viewport()

    def search(words, target):
        """The link, which has to be among the first pages that are found."""
        box.clear()
        box.press_sequentially(words)
        first = page.locator(".md-search-result__item:nth-child(-n + 3)")
        link = first.locator(f"a[href*='{target[0]}'][href$='{target[1]}']:visible")
        expect(link).to_have_count(1)
        return link

    expect(search("--resume", ("studies.html", "#resuming"))).to_contain_text("Resuming")
    found = search("kappa", ("settings.html", "#key-strategy.kappa"))
    expect(found).to_contain_text("strategy.kappa")
    found.click()
    expect(page.get_by_role("cell", name="strategy.kappa", exact=True)).to_be_in_viewport()

    show(page, "phone")
    assert not overflows(page)
    expect(page.locator(".md-header label[for=__search]").first).to_be_in_viewport()
