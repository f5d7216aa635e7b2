"""Enrolled people: enrolment, verification against them, and identification."""

from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from multibio.contracts.arguments import FilePath, Names, validate_arguments
from multibio.contracts.errors import Failure, InputError, NotEnrolled, Reason
from multibio.contracts.sample import Array
from multibio.datasets.captures import Capture
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike
from multibio.decision.pooling import Attempts, compare_attempts, select_probe_rows
from multibio.decision.thresholds import validate_fmrs
from multibio.engine.attempts import group_rows, stack_attempts
from multibio.engine.comparisons import Comparisons
from multibio.engine.executors.threads import Progress
from multibio.engine.samples import SampleStore
from multibio.gallery.admission import Admission, admit_samples
from multibio.gallery.clashes import ClashCheck
from multibio.gallery.duplicate_subjects import DEFAULT_DUPLICATE_FPIR, Duplicate, find_duplicates
from multibio.gallery.enrolled import EnrolledSamples
from multibio.gallery.enrolment import Enrolment, describe_enrolment
from multibio.gallery.identification import Identification, identify_probe
from multibio.gallery.index import GalleryIndex
from multibio.gallery.model_binding import select_model
from multibio.gallery.model_migration import Migration, migrate_store, replace_stored_model
from multibio.gallery.originals import Originals
from multibio.gallery.sqlite_store import SqliteStore
from multibio.registry import Registry
from multibio.storage.gallery.blocks import SampleRow
from multibio.storage.gallery.change_log import split_entry
from multibio.storage.gallery.cipher import read_key
from multibio.storage.gallery.ids import find_id_error, normalize_id
from multibio.toolkit.inference import Device, require_device
from multibio.verification.attempt_records import extract_attempts
from multibio.verification.capture_input import AttemptLike, Meta
from multibio.verification.decision import Decision, verify_trials
from multibio.verification.model import Model

ATTEMPTS_PER_TRANSACTION = 128
MAX_CACHED_SUBJECTS = 256
"""The subjects whose samples are kept in memory for `verify`."""
MAX_UNLOCKED_PASSES = 4
"""How often a clash check catches up with other writers before it takes the write lock."""
MIN_SHORTLIST_SIZE = 250
"""The samples that each matcher with search vectors puts on a probe's shortlist."""
SHORTLIST_SAMPLES_PER_CANDIDATE = 10


class Gallery:
    """The templates of enrolled people, in one file that the first enrolment creates.

    Several threads and processes may use one gallery at once.

    Args:
        path: The gallery's file.
        model: The model to use. The default is the model that is stored in the file.
        key_file: The key file of an encrypted gallery.
        registry: A `Registry` with any plugin files that the stored model needs.
        device: Where networks run: "cpu" or "cuda". By default as for `model`, or else the CPU.

    Example:
        gallery = multibio.Gallery("people.gallery", model)
        gallery.enroll("ann", "multibio-demo/data/visible/synthetic-03-1.png")
        print(gallery.identify("multibio-demo/data/visible/synthetic-03-3.png"))
    """

    @validate_arguments
    def __init__(
        self,
        path: FilePath,
        model: Model | None = None,
        *,
        key_file: FilePath | None = None,
        registry: Registry | None = None,
        device: Device | None = None,
    ) -> None:
        self._device = model.workers.device if model else device or "cpu"
        if device not in (None, self._device):
            raise InputError(f"device is '{device}', but the model was loaded on '{self._device}'")
        require_device(self._device)
        self.path = Path(path)
        self._requested_model = model
        self._registry = registry
        self._key = None if key_file is None else read_key(Path(key_file))
        self._store: SqliteStore | None = None
        self._model: Model | None = None
        self._index: GalleryIndex | None = None
        self._subject_cache: tuple[object, dict[str, EnrolledSamples]] = None, {}
        """The store's cursor, and the samples by subject that were read at that cursor."""
        self._lock = RLock()
        self._enrolment_lock = RLock()
        if self.path.exists():  # a wrong key or a wrong model fails here
            self._open_store().read_binding()
            if model:
                _ = self.model

    @property
    def model(self) -> Model:
        """The model that the gallery uses."""
        with self._lock:
            if self._model is None:
                if self._requested_model and not self.path.exists():
                    return self._requested_model
                self._model = select_model(
                    self._open_store(), self._requested_model, self._registry
                )
                self._model.workers.device = self._device
            return self._model

    def subjects(self) -> dict[str, int]:
        """Return each subject's number of samples."""
        return self._open_store().count_samples()

    def log(self) -> list[dict[str, Any]]:
        """Return each change's `time`, `action`, `subject` and number of `samples`, in order.

        An enrolment also has its samples' `hashes`, by which a decision's record names them.
        """
        return [row for entry in self._open_store().read_log() for row in split_entry(entry)]

    @validate_arguments
    def remove(self, *subjects: str, forget: bool = False) -> int:
        """Erase all samples of the given subjects. If one id is unknown, nothing is erased.

        Args:
            subjects: The ids of the subjects.
            forget: Whether to erase the ids from the change log too, which rewrites the whole file.
                This also works for a subject who was removed earlier.

        Returns:
            The number of samples that were erased.
        """
        return self._open_store().remove(list(map(normalize_id, subjects)), forget)

    @validate_arguments
    def enroll(
        self, subject: str, sample: AttemptLike, meta: Meta = None, *, force: bool = False
    ) -> Enrolment:
        """Enrol a capture. Raise `Failure` if it gives no template, or clashes with the gallery.

        Args:
            subject: The subject's id.
            sample: The capture, or an attempt, whose best captures are enrolled together.
            meta: Its metadata.
            force: Whether to enrol it even if it matches another subject, or does not match this
                one.
        """
        subjects = self._validate_ids([subject])
        model = self.model
        captures = model.create_attempt(sample, "sample", meta)
        (result,) = self._enroll_batch(
            model, subjects, [captures], force, model.create_sample_store, raise_failure=True
        )
        if result.outcome == "refused":
            raise Failure(Reason.CLASH, result.failures[-1]["detail"])
        return result

    @validate_arguments
    def enroll_all(
        self,
        manifest: ManifestLike,
        columns: Bindings | None = None,
        progress: Progress | None = None,
        *,
        force: bool = False,
        scheduler: str | None = None,
    ) -> list[Enrolment]:
        """Enrol a manifest's rows, or its references if it has roles. Enrolled rows are skipped.

        Args:
            manifest: The captures and their subjects.
            columns: By input name, the manifest column to read, or a matrix with one row per
                capture. By default, an input reads the column of its own name.
            progress: A callback that receives a label, the number of rows written and the total.
            force: Whether to skip the check for clashes, which is much faster in a large gallery.
            scheduler: The address of a Dask scheduler.
        """
        manifest, bindings = Manifest.read(manifest).bound(columns)
        manifest = manifest.references()
        model = self.model
        captures = manifest.captures(manifest.among(model.inputs, bindings), bindings)
        subjects = self._validate_ids(manifest.table["subject"], manifest.name)
        results: list[Enrolment] = []
        attempts = manifest.list_attempts()
        with model.open_batch_runner(progress, scheduler) as runner:
            batch_size = runner.batch_size if scheduler else ATTEMPTS_PER_TRANSACTION
            for batch in batched(attempts, batch_size, strict=False):
                batch_subjects = [subjects[rows[0]] for rows in batch]
                batch_captures = [[captures[row] for row in rows] for rows in batch]
                results += self._enroll_batch(
                    model, batch_subjects, batch_captures, force, runner.create_sample_store
                )
                runner.report_progress("Enrolling", len(results), len(attempts))
        return results

    @validate_arguments
    def migrate(
        self,
        model: Model,
        manifest: ManifestLike | None = None,
        columns: Bindings | None = None,
        progress: Progress | None = None,
        *,
        drop_unmoved: bool = False,
        force: bool = False,
        scheduler: str | None = None,
    ) -> Migration:
        """Move the gallery to another model. If a subject cannot be moved, nothing is changed.

        Args:
            model: The new model. Open the gallery with its old model, or without a model.
            manifest: The original samples. A row with other content is used only if the old model
                verifies it as its subject. Omit it to keep the templates, if the new model makes
                the same ones, as a calibrated model does.
            columns: By input name, the manifest column to read, or a matrix with one row per
                capture. By default, an input reads the column of its own name.
            progress: A callback that receives a label, the completed count and the total count.
            drop_unmoved: Whether to continue without the subjects who cannot be moved, and erase
                their templates.
            force: Whether to use the rows of enrolled ids without verifying them, with all their
                inputs.
            scheduler: The address of a Dask scheduler.
        """
        if manifest is None:
            migration = replace_stored_model(self._open_store(), model)
        else:
            with model.open_batch_runner(progress, scheduler) as runner:
                originals = Originals(self, model, runner, manifest, columns, force)
                migration = migrate_store(self._open_store(), model, originals, drop_unmoved)
        if migration:
            with self._lock:  # a call that is under way keeps the old store, which now refuses it
                self._store = self._model = self._index = None
                self._requested_model = model
                self._device = model.workers.device
        return migration

    @validate_arguments
    def duplicates(
        self,
        fpir: float = DEFAULT_DUPLICATE_FPIR,
        progress: Progress | None = None,
        *,
        scheduler: str | None = None,
    ) -> list[Duplicate]:
        """Return the pairs of subjects who may be one person, by descending score.

        Args:
            fpir: The fraction of samples that may falsely match another subject. A higher rate
                lists more pairs.
            progress: A callback that receives a label, the completed count and the total count.
            scheduler: The address of a Dask scheduler.
        """
        with self.model.open_batch_runner(progress, scheduler) as runner:
            return find_duplicates(self._update_index(), runner, fpir)

    @validate_arguments
    def verify(
        self,
        subject: str,
        probe: AttemptLike,
        meta: Meta = None,
        *,
        fmr: float | None = None,
        require: Names = (),
    ) -> Decision:
        """Verify a capture against an enrolled subject, using the subject's best-matching sample.

        The other arguments are those of `Model.verify`.
        """
        model = self.model
        subject = normalize_id(subject)
        references = self._read_subject_samples(subject)
        probes = model.open_probe(probe, meta)
        with model.workers:
            source = _pair_with_probe(model, references, np.arange(len(references)), probes)
            fmr, required = model.select_fmr(fmr), model.list_required_inputs(require)
            return verify_trials(model.policy, source, fmr, required, model.provenance, subject)

    @validate_arguments
    def identify(
        self,
        probe: AttemptLike,
        meta: Meta = None,
        top: int = 5,
        fpir: float | None = None,
        *,
        fmr: float | None = None,
        require: Names = (),
    ) -> Identification:
        """Search the gallery for the subject of a capture.

        Args:
            probe: The capture.
            meta: Its metadata.
            top: How many candidates to list.
            fpir: The false positive identification rate. The default is `fmr` or the model's rate.
            fmr: A false match rate in place of the model's.
            require: Inputs that must each favour a match when scored alone.
        """
        model = self.model
        index = self._update_index()
        if fpir is None:
            fpir = model.select_fmr(fmr)
        elif fmr is not None:
            raise InputError("fpir and fmr both set the rate of false identifications; give one")
        validate_fmrs([fpir])
        if top < 0:
            raise InputError(f"top is a number of candidates, and cannot be {top}")
        required_inputs = model.list_required_inputs(require)
        probes = model.open_probe(probe, meta)
        shortlist_size = max(MIN_SHORTLIST_SIZE, SHORTLIST_SAMPLES_PER_CANDIDATE * top)
        with model.workers:
            probe_rows = select_probe_rows(model.policy, probes)
            references, rows = index.find_candidates(probes.samples, probe_rows, shortlist_size)
            if not len(rows):
                raise NotEnrolled(f"{self.path}: nobody is enrolled")
            source = _pair_with_probe(model, references, rows, probes)
            trial_count = max(index.sample_count - len(rows), 0) + len(source)
            return identify_probe(
                model.policy, source, required_inputs, fpir, trial_count, top, model.provenance
            )

    def __repr__(self) -> str:
        return f"<Gallery {self.path}>"

    def _open_store(self, create: bool = False) -> SqliteStore:
        with self._lock:
            if self._store is None or (create and not self.path.exists()):
                self._store = SqliteStore(self.path, create, self._key)
                if create and self._model:  # the file was deleted, so its model starts a new one
                    self._requested_model = self._model
                    self._model = None
            return self._store

    def _update_index(self) -> GalleryIndex:
        """Return the index, with the changes that any process has made since its last use."""
        with self._lock:
            index = self._index or GalleryIndex(self.model.layout)
            self._index = index.synchronize(self._open_store())
            return self._index

    def _read_subject_samples(self, subject: str) -> EnrolledSamples:
        """They are cached until the gallery changes."""
        store = self._open_store()
        cursor = store.get_cursor()
        cached_cursor, cache = self._subject_cache
        if cursor != cached_cursor or len(cache) >= MAX_CACHED_SUBJECTS:
            cache = {}
            self._subject_cache = cursor, cache
        if subject not in cache:
            samples = store.read_samples({subject})
            if not samples:
                raise store.build_not_enrolled_error(subject)
            cache[subject] = EnrolledSamples.from_samples(self.model.layout, samples)
        return cache[subject]

    def _validate_ids(self, subjects: Iterable[str], source: str | None = None) -> list[str]:
        """Normalise ids for enrolment. One that an earlier release enrolled stays valid.

        `source` is the name of their manifest, for the error message.
        """
        normalized_ids = list(map(normalize_id, subjects))
        for subject in dict.fromkeys(normalized_ids):
            error = find_id_error(subject)
            if error and not (self.path.exists() and self._open_store().read_samples({subject})):
                raise InputError(f"{source}: {error}" if source else error)
        return normalized_ids

    def _enroll_batch(
        self,
        model: Model,
        subjects: Sequence[str],
        attempts: Sequence[Sequence[Capture]],
        force: bool,
        create_sample_store: Callable[[Sequence[Capture]], SampleStore],
        raise_failure: bool = False,
    ) -> list[Enrolment]:
        samples = create_sample_store([capture for item in attempts for capture in item])
        attempt_rows = group_rows([number for number, item in enumerate(attempts) for _ in item])
        admission = Admission(clashes={}, added_rows=set())
        with model.workers:
            results = extract_attempts(
                model.layout, samples, attempt_rows, model.list_required_inputs(), enrolment=True
            )
            if raise_failure:
                next(iter(results[0].values())).require_record()
            new_attempts = [
                {
                    row: SampleRow(subject, samples.captures[row].content_hash, extraction.record)
                    for row, extraction in extractions.items()
                    if extraction.record
                }
                for subject, extractions in zip(subjects, results, strict=True)
            ]
            for batch in batched(new_attempts, ATTEMPTS_PER_TRANSACTION, strict=False):
                if any(batch):
                    clashes, added_rows = self._add_samples(model, samples, list(batch), force)
                    admission.clashes.update(clashes)
                    admission.added_rows.update(added_rows)
        return [
            describe_enrolment(subject, extractions, samples, admission)
            for subject, extractions in zip(subjects, results, strict=True)
        ]

    def _add_samples(
        self, model: Model, samples: SampleStore, attempts: list[dict[int, SampleRow]], force: bool
    ) -> Admission:
        """Store the `attempts` that do not clash. `model` has extracted their samples."""
        new_samples = {row: sample for attempt in attempts for row, sample in attempt.items()}
        store = self._open_store(create=True)
        if self.model is not model:
            raise InputError(f"{self.path}: it has just been bound to another model; try again")
        check = (
            None if force else ClashCheck(model.layout, model.fmr, samples, new_samples, attempts)
        )
        with self._enrolment_lock:
            for _ in range(MAX_UNLOCKED_PASSES):
                if not (check and check.update(store, self._update_index)):
                    break
            with self._lock, store.open_tables(write=True):
                if check:
                    check.update(store, self._update_index)
                admission = admit_samples(store, new_samples, check, attempts)
        if self._index:  # so that the next search need not wait
            self._update_index()
        return admission


def _pair_with_probe(
    model: Model, references: EnrolledSamples, rows: Array, probe: Attempts[SampleStore]
) -> Comparisons:
    """One capture has a trial with each enrolled sample, and several have one with each subject."""
    attempt_rows = rows[:, None]
    if probe.rows.size > 1:
        groups = group_rows(references.ids[rows].tolist())
        attempt_rows = stack_attempts([rows[indices].tolist() for indices in groups])
    pairs = np.column_stack([np.arange(len(attempt_rows)), np.zeros(len(attempt_rows), int)])
    return compare_attempts(model.policy, Attempts(references, attempt_rows), probe, pairs)
