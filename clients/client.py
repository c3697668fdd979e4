"""A client with a conventional model."""

from flwr.app import Message

from fedsys.runtime.messages import download_in, orders_in, reply_message
from fedsys.training.local import answer
from fedsys.training.trainer import Trainer


class Client(Trainer):
    """Trains a model with `forward(images, generator)` on its own images.

    Its random draws are keyed by `seed` and `number`. `rounds` is for the learning rate schedule.
    Only a `simulated` client shows a simulated attacker its uncompressed update.
    """

    def train(self, message: Message) -> Message:
        """Answer a train message, from one of our strategies or from one of Flower's."""
        reply = answer(self, download_in(message), orders_in(message))
        return reply_message(reply, to=message)
