"""The numba kernel that scans a large gallery's search vectors."""

import numpy as np

from multibio.contracts.sample import Array
from multibio.toolkit.kernels import kernel


@kernel(fastmath=True)
def compute_dot_products(codes: Array, steps: Array, vector: Array) -> Array:
    """Return the dot product of a float32 `vector` with each int8 row of `codes` times its step."""
    products = np.empty(len(codes), np.float32)
    for row in range(len(codes)):
        total = np.float32(0)
        for column in range(len(vector)):
            total += np.float32(codes[row, column]) * vector[column]
        products[row] = total * steps[row]
    return products
