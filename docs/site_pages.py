"""MkDocs' hooks, by which links that work in the repository also work on the site.

The README becomes the first page, and each file or folder outside docs/ that a page links to
becomes a page under source/.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    readme = (ROOT / "README.md").read_text("utf-8")
    readme = re.sub(r"\]\((?!https?:|#)", "](../", readme).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    pages = files.documentation_pages()
    linked = {target for page in pages for target in OUTSIDE.findall(page.content_string)}
    for target in sorted(linked | {"CHANGELOG.md"}):
        if (ROOT / target).exists():  # else MkDocs reports the link
            files.append(File.generated(config, address(target), content=shown(ROOT / target)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri.startswith("source/"):
        return markdown
    return OUTSIDE.sub(lambda link: f"]({address(link[1])})", markdown)


def address(target):
    return f"source/{target.removesuffix('.md')}.md"


def shown(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    listings = (
        f'````{file.suffix[1:] or "text"} title="{file.name}"\n{file.read_text("utf-8")}````'
        for file in files
    )
    return "\n\n".join([f"# {path.relative_to(ROOT).as_posix()}", *listings])
