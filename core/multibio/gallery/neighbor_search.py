"""The nearest neighbours of many samples at once, by the dot products of their search vectors.

ONNX Runtime multiplies the 8-bit codes. That is exact, and twice as fast as BLAS is on floats.
"""

from threading import Lock

import numpy as np
from onnx import TensorProto, helper

from multibio.contracts.sample import Array
from multibio.engine.executors.threads import Workers
from multibio.toolkit.inference import create_onnx_session
from multibio.toolkit.kernels import inner_kernel, kernel

VECTORS_PER_TILE = 1024
SCORES_PER_CHUNK = 32
"""A chunk of a tile's row is tested with vector instructions, and most hold no neighbour."""
ZERO_POINT = 128
"""Codes are made unsigned, because AVX2's product of signed and unsigned bytes saturates."""


def find_neighbors(
    codes: Array,
    steps: Array,
    labels: Array,
    probe_count: int,
    neighbor_count: int,
    workers: Workers,
) -> Array:
    """For each of the first `probe_count` vectors, return the nearest ones with another label.

    A vector is its int8 `codes` times its step. The result is padded with -1. A tie goes to the
    lower index, so the order in which threads finish does not matter.
    """
    vector_count = len(labels)
    unsigned_codes = codes.view(np.uint8) ^ np.uint8(ZERO_POINT)
    neighbors = np.full((probe_count, neighbor_count), -1)
    scores = np.full(neighbors.shape, -np.inf, np.float32)
    cutoffs = np.where(np.arange(vector_count) < probe_count, -np.inf, np.inf).astype(np.float32)
    lock = Lock()

    def search_tile_column(column_start: int) -> None:
        session = create_onnx_session(_build_product_model)
        columns = unsigned_codes[column_start : column_start + VECTORS_PER_TILE].T.copy()
        for row_start in range(column_start, vector_count, VECTORS_PER_TILE):
            rows = unsigned_codes[row_start : row_start + VECTORS_PER_TILE]
            (products,) = session.run(None, {"rows": rows, "columns": columns})
            with lock:
                _update_neighbors(
                    products, row_start, column_start, steps, labels, neighbors, scores, cutoffs
                )

    workers.map("Searching", search_tile_column, range(0, probe_count, VECTORS_PER_TILE))
    return neighbors


def _build_product_model() -> bytes:
    describe = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "columns", "zero", "zero"], ["products"])],
        "dot products",
        [describe(name, TensorProto.UINT8, [None, None]) for name in ("rows", "columns")],
        [describe("products", TensorProto.INT32, [None, None])],
        [helper.make_tensor("zero", TensorProto.UINT8, [], [ZERO_POINT])],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    return model.SerializeToString()


@kernel()
def _update_neighbors(
    products: Array,
    row_start: int,
    column_start: int,
    steps: Array,
    labels: Array,
    neighbors: Array,
    scores: Array,
    cutoffs: Array,
) -> None:
    """Offer each pair of a tile to both its vectors. `cutoffs` has their last neighbour's score."""
    row_count, column_count = products.shape
    for tile_row in range(row_count):
        row = row_start + tile_row
        step = steps[row]
        for start in range(0, column_count, SCORES_PER_CHUNK):
            stop = min(start + SCORES_PER_CHUNK, column_count)
            if stop - start == SCORES_PER_CHUNK:
                row_cutoff = cutoffs[row]
                hit_count = np.int32(0)
                for offset in range(SCORES_PER_CHUNK):
                    # A signed index needs a test for wraparound, which prevents vectorisation.
                    index = np.uint64(column_start + start + offset)
                    product = products[np.uint64(tile_row), np.uint64(start + offset)]
                    score = np.float32(product) * (step * steps[index])
                    hit_count = np.int32(hit_count + (score >= min(row_cutoff, cutoffs[index])))
                if not hit_count:
                    continue
            for tile_column in range(start, stop):
                column = column_start + tile_column
                score = np.float32(products[tile_row, tile_column]) * (step * steps[column])
                is_near = score >= min(cutoffs[row], cutoffs[column])
                if is_near and column < row and labels[row] != labels[column]:
                    _insert_neighbor(neighbors, scores, cutoffs, row, column, score)
                    _insert_neighbor(neighbors, scores, cutoffs, column, row, score)


@inner_kernel()
def _insert_neighbor(
    neighbors: Array, scores: Array, cutoffs: Array, owner: int, neighbor: int, score: float
) -> None:
    """Insert `neighbor` into the list of `owner`, which is sorted by descending score."""
    if score < cutoffs[owner]:
        return
    for rank in range(neighbors.shape[1]):
        listed_neighbor, listed_score = neighbors[owner, rank], scores[owner, rank]
        if score > listed_score or (score == listed_score and neighbor < listed_neighbor):
            neighbors[owner, rank], scores[owner, rank] = neighbor, score
            neighbor, score = listed_neighbor, listed_score
    cutoffs[owner] = scores[owner, -1]
