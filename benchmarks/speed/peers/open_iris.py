"""Print the CPU seconds of one comparison by the faster of open-iris's two matchers."""

import time
import timeit
from functools import partial

import iris
import numpy as np

RUN_COUNT = 20

rng = np.random.default_rng(0)
templates = [
    iris.IrisTemplate(
        iris_codes=list(rng.random((2, 16, 256, 2)) < 0.5),
        mask_codes=list(rng.random((2, 16, 256, 2)) < 0.75),
        iris_code_version="v0.1",
    )
    for _ in range(2)
]
durations = []
for matcher_class in (iris.HammingDistanceMatcher, iris.SimpleHammingDistanceMatcher):
    compare_templates = partial(matcher_class(rotation_shift=15).run, *templates)
    durations.append(timeit.timeit(compare_templates, timer=time.process_time, number=RUN_COUNT))
print(min(durations) / RUN_COUNT)
