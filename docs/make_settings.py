"""Writes settings.md from the settings classes: python docs/make_settings.py"""

from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic_core import PydanticUndefined

from attacks import CollusiveAttack
from fedsys.data import Data
from fedsys.experiment.registry import SECTIONS, selector
from fedsys.experiment.schema import Experiment

HEAD = """\
# Settings

Every key that a config can set. [Running](running.md#configs) says how. The defaults are those of
an empty file; a preset sets its own. `spiking-*` stands for every model whose name begins so.
"""
FAMILIES = {
    "`spiking-*`": lambda kind: name_of(kind).startswith("spiking-"),
    "`semantic*`": lambda kind: name_of(kind).startswith("semantic"),
    "[colluding attacks](byzantine.md#attacks)": lambda kind: issubclass(kind, CollusiveAttack),
}


def name_of(kind):
    return str(selector(kind)[1])


def code(value):
    if value in (None, (), PydanticUndefined):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def list_choices(some, kinds):
    """Their names, with one for each family that is whole among them."""
    names = {kind: code(name_of(kind)) for kind in some}
    for label, belongs in FAMILIES.items():
        family = set(filter(belongs, kinds))
        if family <= set(some):
            names |= dict.fromkeys(family, label)
    return ", ".join(dict.fromkeys(names.values()))


def name_readers(having, kinds):
    """Which choices read a key, in the fewest names."""
    others = [kind for kind in kinds if kind not in having and name_of(kind) != "none"]
    if not others:
        return ""
    listed, excepted = list_choices(having, kinds), list_choices(others, kinds)
    # `Data` stands for many names, and not only for its default.
    if having[0] is Data or excepted.count(",") < listed.count(",") - 1:
        return f"Not for {excepted}."
    return f"For {listed}."


def default_text(defaults):
    """From each default to the choices that have it. The first is the usual one."""
    usual, *others = defaults
    exceptions = (f"{code(d) or 'none'} for {', '.join(map(code, defaults[d]))}" for d in others)
    return "; ".join([code(usual) or "none" * bool(others), *exceptions])


def row(key, defaults, field, readers=""):
    notes = [" ".join((field.description or "").split())]
    if get_origin(field.annotation) is Literal:
        notes.append(f"One of {', '.join(map(code, get_args(field.annotation)))}.")
    return f"| `{key}` | {default_text(defaults)} | {' '.join([*notes, readers]).strip()} |"


def section_rows(section, kinds):
    choice, default = selector(kinds[0])
    is_open = SECTIONS[section].is_open
    if not is_open and choice != "enabled":
        names = ", ".join(code(selector(kind)[1]) for kind in kinds)
        yield f"| `{section}.{choice}` | {code(default)} | One of {names}. |"
    for name in dict.fromkeys(name for kind in kinds for name in kind.model_fields):
        if name == choice == "enabled":
            yield row(f"{section}.{name}", [default], kinds[0].model_fields[name])
        elif name != choice or is_open:
            for having in by_meaning(name, kinds[:1] if name == choice else kinds):
                defaults = {}
                for kind in having:
                    defaults.setdefault(kind.model_fields[name].default, []).append(
                        selector(kind)[1]
                    )
                field = having[0].model_fields[name]
                is_chosen = choice in ("name", "kind") and name != choice
                readers = name_readers(having, kinds) if is_chosen else ""
                yield row(f"{section}.{name}", defaults, field, readers)


def by_meaning(name, kinds):
    """The choices that have a key, with a list for each thing that it means."""
    groups = {}
    for kind in kinds:
        if name in kind.model_fields:
            meaning = kind.model_fields[name].description or next(iter(groups), None)
            groups.setdefault(meaning, []).append(kind)
    return groups.values()


def page():
    top = {name: field for name, field in Experiment.model_fields.items() if name not in SECTIONS}
    tables = {"The run": [row(name, [field.default], field) for name, field in top.items()]}
    tables |= {name: list(section_rows(name, s.kinds)) for name, s in SECTIONS.items()}
    header = "| Key | Default | Meaning |\n| --- | --- | --- |"
    return HEAD + "".join(
        f"\n## {title}\n\n{header}\n" + "\n".join(rows) + "\n" for title, rows in tables.items()
    )


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), "utf-8")
