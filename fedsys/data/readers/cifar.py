"""CIFAR-10, in torchvision's form or as shards."""

import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedsys.data.images import Images
from fedsys.data.readers.arrays import read_shards
from fedsys.data.readers.base import Request, Splits
from fedsys.data.readers.cards import card, not_found
from fedsys.data.readers.download import cache_folder, fetch
from fedsys.data.readers.pictures import resized_all


def cifar10(request: Request) -> Splits:
    path = request.path
    if path and (shards := sorted(path.glob("[!.]*.npz"))):
        train, test = (
            [s for s in shards if split in s.name.lower()] for split in ("train", "test")
        )
        if not train or not test or sorted(train + test) != shards:
            raise not_found("cifar10", path, "clear set of train and test shards")
        return Splits(read_shards(train, request), read_shards(test, request))

    root = path or cache_folder("cifar10")
    splits = _batches(root, request.side)
    if not splits and not path:
        _download(root)
        splits = _batches(root, request.side)
    if not splits:
        raise not_found("cifar10", root, "whole, undamaged set of batches")
    return splits


def _batches(root: Path, side: int) -> Splits | None:
    # torchvision unpickles a batch only once its checksum is that of the official file.
    from torchvision.datasets import CIFAR10  # slow to import

    root = root.parent if root.name == CIFAR10.base_folder else root
    try:
        splits = [CIFAR10(root, train) for train in (True, False)]
    except (OSError, RuntimeError):
        return None
    train, test = (Images(resized_all(s.data, side), np.array(s.targets)) for s in splits)
    return Splits(train, test)


def _download(root: Path) -> None:
    from torchvision.datasets import CIFAR10
    from torchvision.datasets.utils import check_integrity

    def check(path: Path) -> None:
        if not check_integrity(path, CIFAR10.tgz_md5):
            raise OSError("the answer was not the official file")

    (url,) = card("cifar10").downloads
    archive = root / url.rsplit("/", 1)[1]
    if archive.exists() and not check_integrity(archive, CIFAR10.tgz_md5):
        archive.replace(archive.with_name(f"{archive.name}.damaged"))
    fetch([url], root, check)
    # Each batch gets its name only once it is whole.
    with tarfile.open(archive) as tar, TemporaryDirectory(prefix=".", dir=root) as scratch:
        (root / CIFAR10.base_folder).mkdir(exist_ok=True)
        for member in tar:
            if member.isfile() and (file := tar.extractfile(member)):
                partial = Path(scratch, "batch")
                partial.write_bytes(file.read())
                partial.replace(root / CIFAR10.base_folder / Path(member.name).name)
