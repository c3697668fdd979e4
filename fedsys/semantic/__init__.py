"""Semantic communication: the channel, ESC heatmaps, and the delay of links and processors."""

from fedsys.act.delay import DelayModel
from fedsys.semantic.channel import Channel
from fedsys.semantic.esc import Explanation, explain

__all__ = ["Channel", "DelayModel", "Explanation", "explain"]
