"""Writes settings.md from the settings classes: python docs/make_settings.py"""

from pathlib import Path
from typing import Literal, get_args, get_origin

from fedsys.config.experiment import Experiment
from fedsys.config.registry import SECTIONS, selector

HEAD = """\
# Settings

Every key that a config can set. [Running](running.md#configs) says how. The defaults are those of
an empty file; a preset sets its own. `make_settings.py` writes this page from the code.
"""


def code(value):
    return "" if value is None else f"`{str(value).lower()}`"


def row(key, defaults, field, readers=()):
    notes = [" ".join((field.description or "").split())]
    if get_origin(field.annotation) is Literal:
        notes.append(f"One of {', '.join(map(code, get_args(field.annotation)))}.")
    if readers:
        notes.append(f"For {', '.join(map(code, readers))}.")
    return f"| `{key}` | {' or '.join(map(code, defaults))} | {' '.join(notes).strip()} |"


def section_rows(section, kinds):
    choice, default = selector(kinds[0])
    if len(kinds) > 1 and choice != "enabled":
        names = ", ".join(code(selector(kind)[1]) for kind in kinds)
        yield f"| `{section}.{choice}` | {code(default)} | One of {names}. |"
    for name in dict.fromkeys(name for kind in kinds for name in kind.model_fields):
        having = [kind for kind in kinds if name in kind.model_fields]
        fields = [kind.model_fields[name] for kind in having]
        if name == choice == "enabled":
            yield row(f"{section}.{name}", [default], fields[0])
        elif name != choice or len(kinds) == 1:
            readers = [selector(kind)[1] for kind in having if kind.model_fields.get("name")]
            readers += [selector(kind)[1] for kind in having if kind.model_fields.get("kind")]
            defaults = dict.fromkeys(field.default for field in fields)
            yield row(f"{section}.{name}", defaults, fields[0], readers * (having != list(kinds)))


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
