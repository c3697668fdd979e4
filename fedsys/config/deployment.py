"""How long the server waits for real nodes, and how many it needs."""

from pydantic import PositiveFloat, PositiveInt

from fedsys.settings import Settings


class Deployment(Settings):
    timeout: PositiveFloat = 600.0
    """The seconds that the server waits for real nodes: to join at the start, and in each round."""
    min_replies: PositiveInt | None = None
    """The usable replies that a round needs. By default half of the real nodes that were asked."""
