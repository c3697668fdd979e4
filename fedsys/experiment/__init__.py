"""An experiment's settings, and the life of a run: assembling, starting, serving and resuming."""

from fedsys.system.imports import PACKAGES, refuse_shadows

refuse_shadows(*PACKAGES)
