"""What `fedsys list` prints."""

from inspect import getdoc

from fedsys.bundled import bundled
from fedsys.config.experiment import SECTIONS
from fedsys.config.resolution import selector
from fedsys.data.cards import card


def catalogue() -> str:
    groups = {
        "presets": _purposes("configs"),
        "studies": _purposes("configs/studies"),
        "data.name": {name: card(name).title for name in bundled("datasets")},
    }
    for section, kinds in SECTIONS.items():
        field, _ = selector(kinds[0])
        if field != "enabled" and len(kinds) > 1:
            groups[f"{section}.{field}"] = {selector(k)[1]: getdoc(k) or "" for k in kinds}
    return "\n\n".join(
        "\n".join([title, *(f"  {name:23}{text.splitlines()[0]}" for name, text in group.items())])
        for title, group in groups.items()
    )


def _purposes(folder: str) -> dict[str, str]:
    """Each file's first line is a comment that says what it is for."""
    return {name: path.read_text("utf-8")[2:] for name, path in bundled(folder).items()}
