"""The watch itself: each frame is scored and votes, and an alarm goes to each outlet."""

import math
from collections.abc import Sequence
from contextlib import closing

from fedsys.system.terminal import log
from fedsys.watching.following import Follower
from fedsys.watching.outlets import Outlet
from fedsys.watching.video import Source
from fedsys.watching.voting import Vote, to_probability


def watch_source(
    source: Source, rate: float, model: Follower, vote: Vote, outlets: Sequence[Outlet]
) -> None:
    seen, raised, highest = 0, 0, -math.inf
    with closing(source.read(rate)) as frames:
        for frame in frames:
            seen += 1
            detector = model.find_current()
            lead = detector.measure(frame.picture)
            highest = max(highest, lead)
            confidence = vote.cast(frame.time, lead, detector.threshold)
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
    log.info(
        "%d alarm(s) in %d frame(s). The highest probability was %.2f%%.",
        *(raised, seen, 100 * to_probability(highest)),
    )
    if seen < vote.agree:
        log.warning("That is too few frames for an alarm. See --agree and --rate.")
