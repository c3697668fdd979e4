"""Files of the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedsys.errors import InputError

WEIGHTS = "model.safetensors"
EXTRA = 'pip install ".[pretrained]"'


def fetch(repository: str, file: str, remedy: str, revision: str | None = None) -> Path:
    """Its place in the Hub's cache. Only a file that is not there yet needs the network."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        # A download asks the hub first, even for a file that it has.
        cached = try_to_load_from_cache(repository, file, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(repository, file, revision=revision))
    except ImportError:
        cause = f"that needs the extra: {EXTRA}"
    except Exception as error:  # the hub and its HTTP client share no base class
        cause = f"{' '.join(str(error).split()):.200}"
    raise InputError(f"Could not fetch {repository}/{file} from Hugging Face ({cause}). {remedy}")


@contextmanager
def name_missing_extra(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{what} needs {error.name}, which is in an extra: {EXTRA}") from None
