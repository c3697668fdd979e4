"""The model at a path, which a promotion may turn to another at any time."""

import threading
from collections.abc import Callable
from pathlib import Path

from fedsys.system.terminal import log, printable
from fedsys.watching.detector import Detector
from fedsys.watching.voting import to_probability

Version = tuple[Path, int, int]


class Follower:
    """The old model watches on while a new one is loaded, and stays if that cannot be used."""

    def __init__(self, path: Path, load: Callable[[Path], Detector]) -> None:
        self._path, self._load = path, load
        self._version = self._read_version()
        self._loading: threading.Thread | None = None
        self._adopt(load(self._version[0]))

    def find_current(self) -> Detector:
        if self._loading and self._loading.is_alive():
            return self._detector
        try:
            version = self._read_version()
        except OSError:  # it is being replaced
            return self._detector
        if version != self._version:
            self._version = version
            self._loading = threading.Thread(target=self._replace, args=version[:1], daemon=True)
            self._loading.start()
        return self._detector

    def _read_version(self) -> Version:
        target = self._path.resolve()
        status = target.stat()
        return target, status.st_mtime_ns, status.st_size

    def _replace(self, target: Path) -> None:
        try:
            self._adopt(self._load(target))
        except Exception as error:  # whatever is wrong with it, the camera must not go blind
            log.warning("%s stays in use: %s", *map(printable, (self._detector.name, str(error))))

    def _adopt(self, detector: Detector) -> None:
        self._detector = detector
        log.info(
            "%s watches for %s, at a probability over %.2f%%.",
            printable(detector.name),
            printable(detector.alarm),
            100 * to_probability(detector.threshold),
        )
