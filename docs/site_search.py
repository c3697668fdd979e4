"""MkDocs' hooks, by which the search needs no server or network, and finds each setting."""

import json
import re
from pathlib import Path

from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

# Unless a script has "iframe-worker" in its name, the theme fetches one from the network.
SCRIPT = "assets/javascripts/no-iframe-worker.js"
SETTING = re.compile(r"<tr>(\s*<td><code>([\w.]+)</code></td>)")
ANCHORED = re.compile(r'<tr id="(key-([\w.]+))">.*?<td>((?:(?!<td>).)*?)</td>\s*</tr>', re.DOTALL)


@event_priority(50)  # before the theme looks
def on_config(config):
    config.extra["polyfills"] = [SCRIPT]


def on_files(files, config):
    (worker,) = (
        path
        for folder in config.theme.dirs
        for path in Path(folder).glob("assets/javascripts/workers/search.*.min.js")
    )
    script = f"const SEARCH_WORKER = {json.dumps(worker.read_text('utf-8'))}\n"
    script += Path(__file__).with_suffix(".js").read_text("utf-8")
    files.append(File.generated(config, SCRIPT, content=script))
    return files


def on_page_content(html, page, **_):
    """The manual's own words come before listings, and before signatures, which count as titles."""
    name = page.file.src_uri
    if name == "api.md" or name.startswith("source/"):
        page.meta["search"] = {"boost": 0.002}
    return SETTING.sub(r'<tr id="key-\2">\1', html) if name == "settings.md" else html


@event_priority(-50)  # once the index is written, and before it is copied into a script
def on_post_build(config):
    """Each setting becomes a result of its own, with its key as the title."""
    site = Path(config.site_dir)
    path = site / "search" / "search_index.json"
    index = json.loads(path.read_text("utf-8"))
    for anchor, key, meaning in ANCHORED.findall((site / "settings.html").read_text("utf-8")):
        text = re.sub(r"</?a\b[^>]*>", "", meaning)
        index["docs"].append({"location": f"settings.html#{anchor}", "title": key, "text": text})
    path.write_text(json.dumps(index), "utf-8")
