"""The frames of a recording, a stream or a camera, through PyAV."""

import math
import re
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty, Queue
from typing import NamedTuple, Protocol

import av
from av.container import InputContainer
from PIL.Image import Image

from fedsys.errors import InputError, RunError
from fedsys.system.files import expand_home
from fedsys.system.terminal import log, printable

TIMEOUT = 10.0
"""The seconds of silence after which a connection counts as lost."""
PAUSES = (0.25, 10.0)
"""The first and the longest wait before it is tried again."""
BACKLOG = 4
"""The frames that may wait for the model, as some streams come in bursts."""
CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}")}


class Frame(NamedTuple):
    picture: Image
    time: float
    """Seconds into a recording, or since a live source was first asked."""
    clock: datetime
    """When it was read."""


class Address(NamedTuple):
    """A source, as FFmpeg takes it."""

    url: str
    format: str | None = None

    def __str__(self) -> str:
        """Without the parts in which cameras take their passwords."""
        return printable(re.sub(r"(://)(?:.*@)?([^?]*).*", r"\1\2", self.url, flags=re.DOTALL))

    def open(self) -> InputContainer:
        options = {"rtsp_flags": "prefer_tcp"}  # a lost datagram smears the picture
        video = av.open(self.url, "r", self.format, options, timeout=TIMEOUT)
        if not video.streams.video:
            video.close()
            raise av.InvalidDataError(0, "It has no pictures")
        return video


class Source(Protocol):
    @property
    def address(self) -> Address: ...

    def read(self, rate: float) -> Generator[Frame]:
        """`rate` frames for each second of video, if it has so many."""


def find_source(name: str) -> Source:
    path = expand_home(name)
    if "://" in name:
        return Live(Address(name))
    if path.is_file():
        return Recording(Address(str(path.absolute())))  # so that no name passes for a protocol
    if camera := re.fullmatch(r"(?:/dev/video)?(\d+)", name):
        if sys.platform not in CAMERAS:
            raise InputError("On this system, give the address of the camera's stream.")
        format, device = CAMERAS[sys.platform]
        return Live(Address(device.format(camera[1]), format))
    if path.is_char_device():  # as under /dev/v4l/by-id
        return Live(Address(str(path.absolute()), "v4l2"))
    raise InputError(
        f"{printable(name)} is no video file. Give one, or a stream's address, or a camera's "
        "number. For a folder of pictures, use `fedsys predict`."
    )


class Recording(NamedTuple):
    """It waits for the model, so the same frames are seen on any machine."""

    address: Address

    def read(self, rate: float) -> Generator[Frame]:
        try:
            video = self.address.open()
        except av.FFmpegError as error:
            raise InputError(f"{self.address} is no video: {error.strerror}.") from None
        last = None
        with video:
            try:
                for last in _thin_out(_decode(video, self.address), rate):
                    yield Frame(_turn_upright(last[1]), last[0], datetime.now(UTC))
            except av.FFmpegError as error:
                place = f"{last[0] if last else 0:.1f} s"
                raise RunError(f"{self.address} breaks off at {place}: {error.strerror}.") from None
        if last is None:
            raise InputError(f"{self.address} has no frame that can be read.")


class Live(NamedTuple):
    """It waits for nobody, so the oldest frames are dropped. It never ends."""

    address: Address

    def read(self, rate: float) -> Generator[Frame]:
        waiting: Queue[Frame | Exception] = Queue(BACKLOG)
        stop = threading.Event()
        has_dropped = False

        def offer(item: Frame | Exception) -> None:
            nonlocal has_dropped
            if waiting.full():
                with suppress(Empty):
                    waiting.get_nowait()
                if not has_dropped:
                    log.warning("Frames come faster than the model takes them. Old ones go unseen.")
                has_dropped = True
            waiting.put(item)

        def receive() -> None:
            try:
                for frame in self._reconnect(rate, stop):
                    offer(frame)
            except Exception as error:  # or the watch would wait for ever, and say nothing
                offer(error)

        threading.Thread(target=receive, daemon=True).start()
        try:
            while isinstance(item := waiting.get(), Frame):
                yield item
            raise item
        finally:
            stop.set()

    def _reconnect(self, rate: float, stop: threading.Event) -> Iterator[Frame]:
        began, pause, said = time.monotonic(), PAUSES[0], ""
        while not stop.is_set():
            try:
                with self.address.open() as video:
                    frames = _decode(video, self.address)
                    for _, frame in _thin_out(frames, rate, time.monotonic):
                        if stop.is_set():
                            return
                        if said:
                            log.warning("%s is back.", self.address)
                        pause, said = PAUSES[0], ""
                        now = time.monotonic() - began
                        yield Frame(_turn_upright(frame), now, datetime.now(UTC))
                reason = "It has ended"
            except av.ProtocolNotFoundError:
                raise InputError(f"FFmpeg does not know the protocol of {self.address}.") from None
            except av.FFmpegError as error:
                reason = f"It is silent for {TIMEOUT:g} s" * isinstance(error, av.ExitError)
                reason = reason or str(error.strerror)
            if reason != said and not stop.is_set():
                log.warning("No picture from %s: %s. Trying again.", self.address, reason)
            stop.wait(pause)
            pause, said = min(2 * pause, PAUSES[1]), reason


Timed = tuple[float, av.VideoFrame]


def _decode(video: InputContainer, address: Address) -> Iterator[Timed]:
    """With the seconds since the first frame. A damaged packet costs only its own frames."""
    stream = video.streams.video[0]
    step = 1 / float(stream.guessed_rate or 25)
    first, now, is_damaged = None, -step, False
    for packet in video.demux(stream):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if not is_damaged:
                log.warning("%s has damaged frames, which go unseen.", address)
            frames, is_damaged = [], True
        for frame in frames:
            now = now + step if frame.time is None else frame.time  # raw H.264 has no times
            first = now if first is None else first
            yield now - first, frame


def _thin_out(
    frames: Iterable[Timed], rate: float, read_clock: Callable[[], float] = lambda: 0.0
) -> Iterator[Timed]:
    """A clock can make a frame due too, as Motion JPEG claims 25 frames a second at any speed."""
    last, last_tick = math.inf, 0.0
    for now, frame in frames:
        tick = read_clock()
        periods = max(abs(now - last), tick - last_tick) * rate
        if periods > 0.99:  # times are rounded
            late = (periods - 1) / rate if periods < 1.99 else 0  # the next is due so much sooner
            last, last_tick = now - late, tick - late
            yield now, frame


def _turn_upright(frame: av.VideoFrame) -> Image:
    return frame.to_image().rotate(frame.rotation, expand=True)
