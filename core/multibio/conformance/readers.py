"""The checks of a reader."""

import warnings
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import SkipTest

import numpy as np

from multibio.conformance.assertions import is_identical, is_real_array, require
from multibio.conformance.check import Check
from multibio.conformance.example_samples import ExampleFiles, ExampleSource
from multibio.contracts.errors import Failure, PluginError
from multibio.contracts.sample import Sample
from multibio.datasets.captures import Capture, list_file_inputs
from multibio.datasets.readers import Reader, detect_reader

MAX_EXAMPLE_FILES = 6


class ReaderUnderTest:
    """A reader, whose `name` is a file suffix, a file signature or the name of a `FileFormat`."""

    def __init__(self, name: str, example_source: ExampleSource) -> None:
        self._name = name
        self._example_source = example_source
        self._is_suffix = name.startswith(".")

    def list_checks(self) -> list[Check]:
        label = f"reader {self._name}"
        return [
            Check(label, "outputs", self.check_outputs),
            Check(label, "determinism", self.check_determinism),
            Check(label, "missing-inputs", self.check_missing_inputs),
        ]

    def check_outputs(self) -> str:
        if self._is_suffix:
            require(self._name == self._name.lower(), f"the suffix {self._name} must be lower-case")
        for path in self._examples.paths:
            arrays = [sample.data for sample in self._read_example(path)]
            require(
                all(is_real_array(data) and np.isfinite(data).all() for data in arrays),
                f"for {path.name}, the reader must return a non-empty array of finite numbers, "
                "or a `Sample` of one",
            )
        return self._examples.origin

    def check_determinism(self) -> str:
        paths = self._examples.paths
        first_results = [vars(sample) for path in paths for sample in self._read_example(path)]
        second_results = [vars(sample) for path in paths for sample in self._read_example(path)]
        require(
            is_identical(first_results, second_results),
            "two reads of the same file differ; keep no state between calls",
        )
        return self._examples.origin

    def check_missing_inputs(self) -> None:
        with TemporaryDirectory() as directory:
            if self._is_suffix:
                path = Path(directory, f"empty{self._name}")
                path.touch()
            else:
                path = Path(directory, "empty")
                path.write_bytes(self._name.encode("latin-1"))
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._read_file(path)
            except Failure:
                return
        raise PluginError("the reader returns a sample for an empty file; raise any exception")

    @property
    def _readers(self) -> dict[str, Reader]:
        return {self._name: self._example_source.registry.catalog.find("reader", self._name)}

    @cached_property
    def _examples(self) -> ExampleFiles:
        """Files of this reader's format, from the first manifest that has any."""
        for files in self._example_source.iter_files():
            if paths := [path for path in files.paths if self._has_format(path)]:
                return ExampleFiles(files.origin, paths[:MAX_EXAMPLE_FILES])
        raise SkipTest("there are no example files; give --samples MANIFEST, or register a demo")

    def _has_format(self, path: Path) -> bool:
        if self._is_suffix:
            return path.suffix.lower() == self._name.lower()
        with path.open("rb") as file:
            return detect_reader(self._readers, file) is not None

    def _read_file(self, path: Path) -> list[Sample]:
        """Read `path` as the engine does, which converts the reader's exceptions to `Failure`."""
        input_name, *_ = list_file_inputs(path, self._readers) or ["file"]
        capture = Capture({input_name: path})
        if capture.may_have_several_samples(input_name, self._readers):
            return capture.read_all(input_name, self._readers)
        return [capture.read(input_name, self._readers)]

    def _read_example(self, path: Path) -> list[Sample]:
        try:
            return self._read_file(path)
        except Failure as failure:
            raise PluginError(f"the reader fails on {failure.detail}") from failure
