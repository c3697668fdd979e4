"""Writes the keys, certificates and start commands of a secure federation."""

from fedsys.provision.federation import provision

__all__ = ["provision"]
