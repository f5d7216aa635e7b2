"""A trained graph with its thresholds, ready to decide."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from multibio.contracts.arguments import FilePath, Names, parse_names, validate_arguments
from multibio.contracts.errors import Failure, InputError
from multibio.contracts.sample import Array, Json
from multibio.datasets.captures import Capture, Media, convert_to_source
from multibio.decision.pooling import Attempts, compare_attempts
from multibio.decision.single_input import validate_required_inputs
from multibio.decision.thresholds import select_supported_fmr
from multibio.engine.attempts import expand_attempts
from multibio.engine.executors.selection import open_workers
from multibio.engine.executors.threads import Progress, Workers
from multibio.engine.readers import find_served_inputs
from multibio.engine.samples import SampleStore
from multibio.io.text import Block, Displayable, format_short_percent
from multibio.registry import Registry
from multibio.storage.component_migration import RecordMigration
from multibio.storage.model_file import read_model, write_model
from multibio.storage.record_schema import compute_template_hash, list_record_columns
from multibio.storage.verification_model import (
    MODEL_KIND,
    deserialize_verification_model,
    read_superseded_model,
)
from multibio.toolkit.inference import Device, require_device
from multibio.verification.attempt_records import extract_attempts
from multibio.verification.batch_runner import BatchRunner, ExtractedCapture
from multibio.verification.calibration_record import summarize_calibration
from multibio.verification.capture_input import (
    AttemptLike,
    CaptureLike as CaptureLike,
    Meta,
    create_capture,
    distribute_positions,
    split_attempt,
)
from multibio.verification.composition import compose_model
from multibio.verification.concurrent_extraction import extract_concurrently
from multibio.verification.decision import Decision, verify_trials
from multibio.verification.decision_record import describe_model
from multibio.verification.metadata import ModelMetadata, summarize_training
from multibio.verification.records import RecordLayout
from multibio.verification.template import Template
from multibio.verification.template_origin import TemplateOrigin

SUPERSEDED_WARNING = (
    "%(name)s is an earlier ready-made %(successor)s. It decides at stricter thresholds than it "
    "was released with, so that its false match rate holds, and rejects more genuine users. To "
    "move to the current model, migrate its galleries with their original samples: "
    "multibio gallery migrate GALLERY --model %(successor)s --manifest FILE"
)

log = logging.getLogger("multibio")


class Model(Displayable):
    """A trained graph with its thresholds. Get one from `multibio.train` or `Model.load`.

    Its methods accept a *capture* in three forms: one sample, a dict of samples by input name, or a
    `Template`. A sample is a path, an array, a PIL image, a file's bytes or an open file. A list of
    captures, a dict of lists, or a video is one [attempt](../attempts.md). `meta` holds metadata,
    such as `{"dpi": 500}`. A key such as `probe.dpi` or `probe.fingerprint.dpi` applies only to
    that side or input.

    Attributes:
        fmr: The false match rate at which it decides.
        inputs: The names of its inputs.
        facts: A dict with the graph's name, the threshold, and statistics of the training.

    Example:
        model = multibio.train("lbp", "multibio-demo/data/synthetic-0.csv", save="lbp.model")
        model = multibio.Model.load("lbp.model")
    """

    @validate_arguments
    def __init__(
        self,
        content: bytes,
        registry: Registry | None = None,
        name: str = "the model",
        workers: int | None = None,
        folder: Path | None = None,
        device: Device = "cpu",
    ) -> None:
        self.name = name
        self.registry = registry or Registry()
        self.workers = Workers(workers, device=device)
        self.file: Path | None = None
        self._predecessors: dict[str, Model] = {}
        stored = deserialize_verification_model(content, name, self.registry.catalog, folder)
        self.stored = stored
        self.content = stored.content
        self.extraction = stored.model_id
        self.facts: ModelMetadata = stored.facts
        # The ids of the models that it was calibrated from. Their templates are its own.
        self.ancestor_ids = [item["model_id"] for item in self.facts.get("calibrations", ())]
        self.fmr = float(self.facts["fmr"])
        self.inputs = list(self.facts["inputs"])
        self.policy = stored.policy
        stored_nodes = self._stored_nodes = stored.stored_policy["nodes"]
        columns = list_record_columns(stored_nodes)
        self.layout = RecordLayout(self.policy, stored.nodes, columns)
        self.template_hash = compute_template_hash(stored_nodes, columns)
        self.column_aliases = stored.stored_policy.get("column_aliases", {})
        self.record_migration = RecordMigration.from_nodes(
            stored_nodes, lambda index: stored.nodes[index].component
        )
        self._template_origin = TemplateOrigin(stored_nodes, stored.nodes)
        if "successor" in self.facts:
            log.warning(SUPERSEDED_WARNING, {"name": name, "successor": self.facts["successor"]})

    @classmethod
    @validate_arguments
    def load(
        cls,
        path: FilePath,
        registry: Registry | None = None,
        workers: int | None = None,
        device: Device = "cpu",
    ) -> Model:
        """Load a model file, a ready-made model, or a graph that needs no training.

        Args:
            path: A file that `save` or `multibio train` wrote, or a name such as "fingerprint".
            registry: A `Registry` with any graph files and plugin files that the model needs.
            workers: The number of workers. The default is one per core.
            device: Where its networks run: "cpu" or "cuda".
        """
        require_device(device)
        registry = registry or Registry()
        name = str(path)
        if name not in registry.models and not Path(name).is_file() and name in registry.summaries:
            return cls(compose_model(registry.graph(name)), registry, name, workers, device=device)
        file = registry.find_model_file(name)
        model = cls(read_model(file), registry, name, workers, file.parent, device)
        model.file = file
        return model

    @validate_arguments
    def save(self, path: FilePath) -> None:
        """Write the model to a file that only its owner can read. It replaces only a model file."""
        write_model(Path(path), self.content, MODEL_KIND)
        self.file = Path(path)

    @validate_arguments
    def verify(
        self,
        reference: AttemptLike,
        probe: AttemptLike,
        meta: Meta = None,
        *,
        fmr: float | None = None,
        require: Names = (),
    ) -> Decision:
        """Decide whether two captures are of one person.

        Args:
            reference: The capture of the claimed subject.
            probe: The capture to check.
            meta: Metadata of the captures.
            fmr: A false match rate in place of the model's.
            require: Inputs that must each favour a match when scored alone.

        Example:
            images = "multibio-demo/data/visible"
            print(model.verify(f"{images}/synthetic-03-1.png", f"{images}/synthetic-03-3.png"))
        """
        reference_captures = split_attempt(reference, "reference")
        probe_captures = split_attempt(probe, "probe")
        model = self._select_model([*reference_captures, *probe_captures])
        fmr = model.select_fmr(fmr)
        required_inputs = model.list_required_inputs(require)
        references = self._open_captures(
            model.create_captures(reference_captures, "reference", meta)
        )
        probes = self._open_captures(model.create_captures(probe_captures, "probe", meta))
        with self.workers:
            extract_concurrently(model.policy, references.samples, probes.samples)
            source = compare_attempts(model.policy, references, probes, np.zeros((1, 2), int))
            return verify_trials(model.policy, source, fmr, required_inputs, model.provenance)

    @validate_arguments
    def template(self, sample: AttemptLike, meta: Meta = None) -> Template:
        """Extract a capture's templates once, to compare or to store later.

        Args:
            sample: The capture or attempt. `Failure` is raised if it gives no template.
            meta: Its metadata.
        """
        captures = self.create_attempt(sample, "sample", meta)
        samples = self.create_sample_store(captures)
        attempts = [range(len(captures))]
        with self.workers:
            (extractions,) = extract_attempts(
                self.layout, samples, attempts, self.list_required_inputs(), enrolment=False
            )
        return self._create_template(
            ExtractedCapture(samples.captures[row], item.require_record())
            for row, item in extractions.items()
        )

    def find_inputs(self, file: Media) -> list[str]:
        """Return the inputs that a file is used for if it is given without an input name.

        Args:
            file: A path or a file's bytes. It is used for the model's only input, or else for the
                inputs that it [holds](../data.md#one-file-for-several-inputs).
        """
        source = convert_to_source(file, "the file")
        return find_served_inputs(source, self.inputs, self.registry.catalog)

    @validate_arguments
    def templates(
        self,
        captures: Iterable[AttemptLike],
        meta: Meta = None,
        *,
        progress: Progress | None = None,
        scheduler: str | None = None,
    ) -> list[Template | Failure]:
        """Extract many captures in parallel, and return a `Template` or a `Failure` for each.

        Args:
            captures: A list of captures or attempts, or a matrix with a row for each.
            meta: Metadata that applies to all captures.
            progress: A callback that receives a label, the completed count and the total count.
            scheduler: The address of a Dask scheduler.
        """
        attempts = [self.create_attempt(capture, "sample", meta) for capture in captures]
        with self.open_batch_runner(progress, scheduler) as runner:
            return [
                result if isinstance(result, Failure) else self._create_template(result)
                for result in runner.iter_extractions(attempts)
            ]

    @validate_arguments
    def score_matrix(
        self,
        references: Iterable[AttemptLike | Failure],
        probes: Iterable[AttemptLike | Failure],
        meta: Meta = None,
        *,
        progress: Progress | None = None,
        scheduler: str | None = None,
    ) -> Array:
        """Return the score of each reference (row) against each probe (column).

        Each entry is the score that `verify` gives, or NaN if there is none. Scores do not reflect
        the guards, so use `verify` for decisions. The other arguments are those of `templates`.

        Example:
            files = [f"multibio-demo/data/visible/synthetic-0{n}-1.png" for n in (3, 4, 5)]
            templates = model.templates(files)
            print(model.score_matrix(templates, templates))
        """
        reference_attempts, probe_attempts = (
            [
                [] if isinstance(value, Failure) else self.create_attempt(value, side, meta)
                for value in values
            ]
            for side, values in [("reference", references), ("probe", probes)]
        )
        with self.open_batch_runner(progress, scheduler) as runner:
            return runner.compute_score_matrix(reference_attempts, probe_attempts)

    def summary(self) -> list[Block]:
        calibrations = self.facts.get("calibrations")
        if calibrations:
            return summarize_calibration(self.facts["graph"], calibrations)
        return summarize_training(self.facts, self.fmr)

    def __repr__(self) -> str:
        fmr = format_short_percent(self.fmr)
        return f"<Model {self.facts['graph']} of {', '.join(self.inputs)}, at FMR {fmr}>"

    # The gallery uses the next methods. They have no docstrings, which would put them into
    # the API reference.

    @cached_property
    def provenance(self) -> Json:
        return describe_model(self.facts["graph"], self.content, self._stored_nodes)

    def select_fmr(self, requested_fmr: float | None) -> float:
        if requested_fmr is None:
            return self.fmr
        lowest_fmr = min(self.policy.full_evidence_thresholds.lowest_fmr, self.fmr)
        return select_supported_fmr(requested_fmr, lowest_fmr, self.name)

    def list_required_inputs(self, additional_inputs: Names = ()) -> list[str]:
        stored_inputs = self.facts["required"]
        new_inputs = [name for name in parse_names(additional_inputs) if name not in stored_inputs]
        validate_required_inputs(new_inputs, self.policy.output)
        return [*stored_inputs, *new_inputs]

    def create_capture(self, value: CaptureLike, side: str, meta: Meta = None) -> Capture:
        if not isinstance(value, Template):
            return create_capture(value, side, meta, self.inputs, self.name, self.registry.catalog)
        record = value.record
        if value.extraction in (self.extraction, *self.ancestor_ids):
            record = {self.column_aliases.get(name, name): item for name, item in record.items()}
        else:
            record = self._template_origin.adopt_record(record, value.origin, side)
        record = self.record_migration.migrate_record(record)
        if not self.layout.required_names <= record.keys():
            raise InputError(f"the {side} is a template of another model than {self.name}")
        return self.layout.restore_capture(record, side, value.content)

    def create_captures(
        self, values: Sequence[CaptureLike], side: str, meta: Meta
    ) -> list[Capture]:
        return distribute_positions(
            [self.create_capture(item, side, meta) for item in values], side
        )

    def create_attempt(self, value: AttemptLike, side: str, meta: Meta) -> list[Capture]:
        return self.create_captures(split_attempt(value, side), side, meta)

    def open_probe(self, probe: AttemptLike, meta: Meta) -> Attempts[SampleStore]:
        return self._open_captures(self.create_attempt(probe, "probe", meta))

    def create_sample_store(self, captures: Sequence[Capture]) -> SampleStore:
        return SampleStore(captures, self.registry.catalog, self.workers)

    @contextmanager
    def open_batch_runner(
        self, progress: Progress | None, scheduler: str | None
    ) -> Iterator[BatchRunner]:
        catalog = self.registry.catalog
        with open_workers(self.workers, catalog, scheduler) as workers:
            yield BatchRunner(
                layout=self.layout,
                fmr=self.fmr,
                required_inputs=self.list_required_inputs(),
                catalog=catalog,
                workers=workers,
                thread_count=self.workers.count,
                progress=progress,
            )

    def _create_template(self, captures: Iterable[ExtractedCapture]) -> Template:
        origin = list(self._template_origin.entries.values())
        first, *others = (
            Template(self.extraction, capture.content_hash, record, origin=origin)
            for capture, record in captures
        )
        return replace(first, others=tuple(others))

    def _open_captures(self, captures: Sequence[Capture]) -> Attempts[SampleStore]:
        samples = self.create_sample_store(captures)
        return Attempts(samples, np.array(expand_attempts(samples, [range(len(captures))])))

    def _select_model(self, captures: Sequence[CaptureLike]) -> Model:
        """Return this model or, for a template of the model that it replaced, that model."""
        for capture in captures:
            if not isinstance(capture, Template) or capture.extraction == self.extraction:
                continue
            predecessor = self._predecessors.get(capture.extraction)
            catalog = self.registry.catalog
            if not predecessor and (content := read_superseded_model(capture.extraction, catalog)):
                predecessor = Model(content, self.registry, "the template's model")
                self._predecessors[capture.extraction] = predecessor
            if predecessor and predecessor.facts["successor"] == self.name:
                return predecessor
        return self
