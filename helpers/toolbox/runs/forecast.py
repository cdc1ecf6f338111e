"""How long some arithmetic will take here, from the speed of one large matrix product."""

from functools import cache
from time import perf_counter
from typing import Any

import jax
import numpy as np

from helpers.toolbox.devices import Devices, chosen_devices
from helpers.toolbox.editions import gettext

# The share of that speed which the lessons' steps reach. An accelerator's is a cautious guess.
CPU_SHARE = 0.5
ACCELERATOR_SHARE = 0.25


def expected_time(flops: float, devices: Devices | None = None) -> str:
    """A sentence that says how long training of this many FLOPs should take on `devices`.

    It times one matrix product, and assumes half of that speed on a CPU and a quarter elsewhere.

    >>> print(helpers.expected_time(6 * 82e6 * 100_000))
    """
    devices = chosen_devices(devices)
    share = CPU_SHARE if devices[0].platform == "cpu" else ACCELERATOR_SHARE
    minutes = flops / (share * len(devices) * top_speed(devices[0])) / 60
    if minutes < 1.5:
        time = gettext("a minute or less")
    elif minutes < 120:
        time = gettext("about {:.0f} minutes (perhaps half that, or twice)").format(minutes)
    else:
        time = gettext("about {:,.0f} hours (perhaps half that, or twice)").format(minutes / 60)
    forecast = gettext("On {} x {}, expect {}, after compiling.")
    return forecast.format(len(devices), devices[0].device_kind, time)


@cache
def top_speed(device: Any) -> float:
    """FLOPs a second, for float32 at the default precision, as the lessons multiply."""
    side = 1024 if device.platform == "cpu" else 8192  # long enough to time
    matrix = jax.device_put(np.ones((side, side), np.float32), device)
    times: list[float] = []
    while sum(times[1:]) < 1:  # the first one compiles. A second outlasts most disturbances
        started = perf_counter()
        (matrix @ matrix).block_until_ready()
        times.append(perf_counter() - started)
    return 2 * side**3 / min(times)
