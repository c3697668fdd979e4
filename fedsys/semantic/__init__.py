"""Semantic communication: the channel, and ESC heatmaps."""

from fedsys.semantic.channel import Channel
from fedsys.semantic.esc import Explanation, explain

__all__ = ["Channel", "Explanation", "explain"]
