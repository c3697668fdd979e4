"""One alarm for each event, once several frames agree."""

import math
from collections import deque
from statistics import fmean

from fedsys.errors import InputError


def to_probability(lead: float) -> float:
    """1/(1 + e^-lead), in a form that cannot overflow."""
    return (1 + math.tanh(lead / 2)) / 2


class Vote:
    """It takes `agree` of the last `window` frames, and the next one `rest` quiet seconds."""

    def __init__(self, agree: int, window: int, rest: float) -> None:
        if not 1 <= agree <= window:
            raise InputError(f"--agree is {agree}, and has to be from 1 to --window, {window}.")
        self.agree, self._rest = agree, rest
        self._recent: deque[float | None] = deque(maxlen=window)
        self._last_agreed: float | None = None

    def cast(self, time: float, lead: float, threshold: float) -> float | None:
        """If this frame raises the alarm, the mean probability of the frames that agree."""
        self._recent.append(to_probability(lead) if lead > threshold else None)
        votes = [vote for vote in self._recent if vote is not None]
        if len(votes) >= self.agree:
            is_new, self._last_agreed = self._last_agreed is None, time
            return fmean(votes) if is_new else None
        # A recording that was joined from pieces may go back in time.
        if self._last_agreed is not None and abs(time - self._last_agreed) >= self._rest:
            self._last_agreed = None
        return None
