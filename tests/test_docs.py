import re
import runpy
import sys

import pytest
from runs import ROOT

from fedsys.experiment.resolution import resolve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_settings.py"))["page"]()
    assert page == (ROOT / "docs" / "settings.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_resolve(page, monkeypatch):
    monkeypatch.setenv("FEDSYS_PROJECT", str(ROOT / "examples"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = page.read_text("utf-8").replace("\\\n", " ")
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists()
    for preset, rest in re.findall(r"fedsys run ([a-z-]+)(?=[ \n`])([^\n`#]*)", text):
        assert resolve(preset, [word for word in rest.split() if "=" in word]).rounds


@pytest.mark.parametrize(
    ("page", "example"),
    [
        *(("extending", f"own_{part}") for part in ("attack", "algorithm", "codec", "rule")),
        ("byzantine", "topk_app"),
        ("data", "own_data"),
    ],
)
def test_a_page_shows_the_example_that_the_tests_run(page, example):
    code = (ROOT / "examples" / f"{example}.py").read_text("utf-8")
    first_import = re.search(r"^(import|from) ", code, re.MULTILINE).start()
    assert code[first_import:] in (ROOT / "docs" / f"{page}.md").read_text("utf-8")
