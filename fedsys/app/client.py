"""The ClientApp that `flwr run` starts, on simulated nodes or on real ones."""

from fedsys.app.comparison import compare
from fedsys.runtime.client_app import client_app
from fedsys.runtime.messages import COMPARE
from fedsys.runtime.patches import (
    in_flower_simulation,
    keep_ray_private,
    quicken_simulation,
    share_gpus,
)
from fedsys.system.hardware import gpu_count

# Flower's simulation imports this module just before it starts Ray.
if in_flower_simulation():
    keep_ray_private()
    quicken_simulation()
    if gpu_count():
        share_gpus(gpu_count())

app = client_app(simulated=in_flower_simulation())
app.query(COMPARE)(compare)
