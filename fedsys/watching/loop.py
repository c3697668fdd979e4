"""The watch itself: each frame is scored and votes, and an alarm goes to each outlet."""

from collections.abc import Sequence
from contextlib import closing

from fedsys.system.terminal import log
from fedsys.watching.following import Follower
from fedsys.watching.outlets import Outlet
from fedsys.watching.video import Source
from fedsys.watching.voting import Vote


def watch_source(
    source: Source, rate: float, model: Follower, vote: Vote, outlets: Sequence[Outlet]
) -> None:
    seen = raised = 0
    with closing(source.read(rate)) as frames:
        for frame in frames:
            seen += 1
            detector = model.find_current()
            confidence = vote.cast(frame.time, detector.measure(frame.picture), detector.threshold)
            if confidence is None:
                continue
            raised += 1
            alarm = {
                "alarm": detector.alarm,
                "time": round(frame.time, 2),
                "clock": frame.clock.isoformat(timespec="milliseconds"),
                "confidence": round(confidence, 4),
                "source": str(source.address),
                "model": detector.name,
            }
            for outlet in outlets:
                outlet(alarm, frame)
    log.info("%d alarm(s) in %d frame(s).", raised, seen)
    if seen < vote.agree:
        log.warning("That is too few frames for an alarm. See --agree and --rate.")
