"""A worker: nothing but large matrix products, to find what the machine can do."""

import numpy as np
from turns import Clock, job

SIDE, REPEATS = 2048, 4
FLOPS = REPEATS * 2 * SIDE**3  # in a step


def main(library: str) -> None:
    matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    if library == "jax":
        import jax

        matrix = jax.device_put(matrix)
    else:
        import torch

        matrix = torch.from_numpy(matrix)
    clock = Clock()
    while True:
        for _ in range(REPEATS):
            np.asarray(matrix @ matrix)  # waits for the result, and does not copy it
        clock.tick(0)


if __name__ == "__main__":
    main(**job())
