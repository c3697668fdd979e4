"""One run of a sweep."""

import traceback
from pathlib import Path
from typing import Any

from fedsys.errors import Diverged, InputError, RunError
from fedsys.experiment.config import flatten
from fedsys.experiment.resolution import assemble
from fedsys.runs.folder import RunFolder
from fedsys.runtime.launch import launch
from fedsys.studies.results import DIVERGED


def attempt(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Run what is left of one run in this process. Returns its accuracy, or why it failed."""
    try:
        (folder / DIVERGED).unlink(missing_ok=True)
        finished = launch(assemble(flatten(config)), "", RunFolder(folder), resume=True)
    except Diverged as error:
        (folder / DIVERGED).write_text(f"{error}\n", "utf-8", "replace")
        return {"failure": str(error), "diverged": True}
    except (InputError, RunError, OSError) as error:
        return {"failure": str(error)}
    except Exception as error:
        if folder.is_dir():
            (folder / "engine.log").write_text(traceback.format_exc(), "utf-8", "replace")
        return {"failure": f"{type(error).__name__}: {error}. See engine.log in its folder."}
    return {"accuracy": finished.summary()["metrics"]["accuracy"]}
