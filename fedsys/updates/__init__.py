"""A client's update as one flat vector, its codecs, and the checks on what arrives."""

from fedsys.updates.bits import Rejected
from fedsys.updates.layout import GlobalModel, Layout, State, Update
