"""Writes the pages of claims and of recipes, and the README's table: python -m results.page"""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from results import audits, claims, figure, samples, scans, tables

ROOT = Path(__file__).parents[1]


def rendered(template: str) -> str:
    templates = Environment(
        loader=FileSystemLoader(ROOT / "results"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    names = {"claims": claims, "tables": tables, "Study": samples.Study, "least": samples.least}
    names["scans"] = scans.read()
    return templates.get_template(template).render(names, Audit=audits.Audit)


def pages() -> dict[Path, str]:
    readme = (ROOT / "README.md").read_text("utf-8")
    table = re.compile(r"^\| What \|.*?\n(?=\n)", re.MULTILINE | re.DOTALL)
    return {
        ROOT / "docs" / "claims.md": rendered("claims.md.jinja"),
        ROOT / "docs" / "recipes.md": rendered("recipes.md.jinja"),
        ROOT / "README.md": table.sub(lambda _: rendered("headline.md.jinja"), readme, 1),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
    figure.draw(ROOT / "docs" / "claims.png")
