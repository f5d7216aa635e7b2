"""The reader of NumPy's .npy files. It never unpickles, so it runs none of their content."""

from io import BytesIO

import numpy as np

from multibio import Array, BytesReader


def decode_npy(content: bytes) -> Array:
    """Return an array of finite real numbers, in native byte order and C order."""
    try:
        # Pages are committed only as data is read, so an overstated size uses no memory.
        array = np.lib.format.read_array(BytesIO(content), allow_pickle=False)
    except Exception as error:  # NumPy's parser has many errors for a damaged header
        raise ValueError(f"not a .npy file of numbers ({error})") from error
    if array.dtype.kind not in "buif" or not array.ndim or not array.size:
        raise ValueError(
            f"holds {array.dtype} of shape {array.shape}, not an array of real numbers"
        )
    if not np.isfinite(array).all():
        raise ValueError("some values are not finite numbers")
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


read_npy = BytesReader(decode_npy)
