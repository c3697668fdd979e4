"""An experiment's settings: their schema, the registry of parts, and reading files."""

from fedsys.shadowing import PACKAGES, refuse_shadows

refuse_shadows(*PACKAGES)
