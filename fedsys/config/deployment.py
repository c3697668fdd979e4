"""How long the server waits for real nodes, and how many it needs."""

from pydantic import PositiveFloat, PositiveInt

from fedsys.settings import Settings


class Deployment(Settings):
    timeout: PositiveFloat = 600.0
    """The seconds that the server waits for real nodes: to join at the start, and in each round."""
    min_replies: PositiveInt = 1
    """A round with fewer usable replies leaves the model as it was."""
