"""What `fedsys list` prints."""

from inspect import getdoc

from fedsys.data.readers.cards import load_card
from fedsys.experiment.registry import SECTIONS
from fedsys.system.files import list_bundled
from fedsys.system.terminal import format_table


def format_catalogue() -> str:
    groups = {
        "presets": _read_purposes("configs"),
        "studies": _read_purposes("configs/studies"),
        "data.name": {name: load_card(name).title for name in list_bundled("datasets")},
    }
    for title, section in SECTIONS.items():
        if section.field != "enabled" and len(section.kinds) > 1:
            kinds = section.by_name.items()
            groups[f"{title}.{section.field}"] = {name: getdoc(kind) or "" for name, kind in kinds}
    rows = []
    for title, group in groups.items():
        rows += [("", ""), (title, "")]
        rows += [(f"  {name}", text.splitlines()[0]) for name, text in group.items()]
    return format_table(rows[1:])


def _read_purposes(folder: str) -> dict[str, str]:
    """Each file's first line is a comment that says what it is for."""
    return {name: path.read_text("utf-8")[2:] for name, path in list_bundled(folder).items()}
