"""What `fedsys list` prints."""

from inspect import getdoc

from fedsys.data.readers.cards import card
from fedsys.experiment.registry import SECTIONS
from fedsys.system.files import bundled


def catalogue() -> str:
    groups = {
        "presets": _purposes("configs"),
        "studies": _purposes("configs/studies"),
        "data.name": {name: card(name).title for name in bundled("datasets")},
    }
    for title, section in SECTIONS.items():
        if section.field != "enabled" and len(section.kinds) > 1:
            kinds = section.by_name.items()
            groups[f"{title}.{section.field}"] = {name: getdoc(kind) or "" for name, kind in kinds}
    return "\n\n".join(
        "\n".join([title, *(f"  {name:23}{text.splitlines()[0]}" for name, text in group.items())])
        for title, group in groups.items()
    )


def _purposes(folder: str) -> dict[str, str]:
    """Each file's first line is a comment that says what it is for."""
    return {name: path.read_text("utf-8")[2:] for name, path in bundled(folder).items()}
