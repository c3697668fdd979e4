"""A layout that the user spells out, such as split/owner/class."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from fedsys.data.names import same, side_named
from fedsys.data.readers.tree import Layout, Place
from fedsys.errors import InputError

ROLES = ("class", "owner", "split")


def levels_of(pattern: str) -> list[str]:
    """Raises ValueError for a pattern that makes no sense."""
    levels = pattern.replace("\\", "/").strip("/").split("/")
    if "class" not in levels or any(levels.count(role) > 1 for role in ROLES):
        raise ValueError("it should name each level once, as in split/class or */owner/class")
    return levels


def spelled_out(folders: Iterable[str], pattern: str, test_pattern: str | None) -> Layout:
    """The folders that neither pattern matches are left out."""
    layout = Layout()
    folders = list(folders)
    patterns = {"data.layout": pattern, "data.test_layout": test_pattern}
    for (key, text), side in zip(patterns.items(), ("", "test"), strict=True):
        if text is None:
            continue
        levels = levels_of(text)
        heads = {"/".join(folder.split("/")[: len(levels)]) for folder in folders if folder}
        places = {f"{head}/": place for head in heads if (place := _place(head, levels, side))}
        if not places:
            raise InputError(
                f"{key}={text} matches no folder of samples. It starts at data.path, where there "
                f"is, for example, {max(folders, key=len, default='nothing')}/."
            )
        layout.places |= places
    return layout


def _place(folder: str, levels: list[str], side: str) -> Place | None:
    names = folder.split("/")
    if len(names) < len(levels):
        return None
    found = dict(zip(levels, names, strict=True))
    for level, name in zip(levels, names, strict=True):
        if level not in ROLES and not fnmatchcase(same(name), same(level)):
            return None
    if "split" in found and not side:
        side = side_named(found["split"])
        if not side:
            return None
    start = sum(len(name) + 1 for name in names[: levels.index("class")])
    return Place(found["class"], side, found.get("owner", ""), start)
