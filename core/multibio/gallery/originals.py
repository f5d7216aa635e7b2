"""Selecting the rows of a manifest that may replace a gallery's samples under another model.

A capture is an *original* if it has the content hash of a sample of its subject. For a subject who
lacks one, a *substitute* is a capture that the gallery's old model verifies as that subject.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product, tee
from typing import NamedTuple, Protocol

from multibio.contracts.errors import Failure, InputError, MultibioError, NotEnrolled
from multibio.datasets.captures import Capture
from multibio.datasets.manifest import Bindings, Manifest, ManifestLike
from multibio.decision.single_input import find_separable_inputs
from multibio.storage.gallery.blocks import SampleRow
from multibio.storage.gallery.ids import normalize_id
from multibio.verification.batch_runner import Attempt, BatchRunner
from multibio.verification.decision import Decision
from multibio.verification.model import Model
from multibio.verification.template import Template

MAX_CAUSE_COUNT = 2

type EnrolledKeys = dict[str, frozenset[str]]
"""The input names of each of a subject's samples, by its content hash."""


class OldGallery(Protocol):
    @property
    def model(self) -> Model: ...

    def verify(self, subject: str, probe: Template, *, require: Iterable[str]) -> Decision: ...


@dataclass
class SubjectPlan:
    """What becomes of one subject's `enrolled_keys`."""

    subject: str
    enrolled_keys: EnrolledKeys
    samples: dict[str, SampleRow] = field(default_factory=dict)
    """The new samples, by their content hashes."""
    moved_hashes: set[str] = field(default_factory=set)
    """The enrolled samples whose originals gave new samples."""
    unused: list[dict[str, str]] = field(default_factory=list)

    @property
    def enrolled_inputs(self) -> frozenset[str]:
        return frozenset().union(*self.enrolled_keys.values())

    def record_unused(self, capture: Capture, detail: str) -> None:
        entry = {"subject": self.subject, "id": capture.id, "detail": detail}
        if entry not in self.unused:
            self.unused.append(entry)


class Candidate(NamedTuple):
    """One attempt of the manifest."""

    plan: SubjectPlan
    rows: list[int]
    new_samples: list[Capture]
    """With the new model's inputs, and a capture for each sample of a video or the like."""


class Replacement(NamedTuple):
    """What the new model is to extract. `enrolled_hash` is empty for a substitute."""

    plan: SubjectPlan
    attempt: Attempt
    enrolled_hash: str = ""


class Originals:
    """A manifest's references. `runner` is that of the new `model`; `force` skips the checks."""

    def __init__(
        self,
        gallery: OldGallery,
        model: Model,
        runner: BatchRunner,
        manifest: ManifestLike,
        columns: Bindings | None,
        force: bool,
    ) -> None:
        self.force = force
        self._gallery = gallery
        self._model = model
        self._runner = runner
        manifest, self._bindings = Manifest.read(manifest).bound(columns)
        self._manifest = manifest.references()
        subjects = list(map(normalize_id, self._manifest.table["subject"]))
        self._attempts_by_subject: dict[str, list[list[int]]] = defaultdict(list)
        for rows in self._manifest.list_attempts():
            self._attempts_by_subject[subjects[rows[0]]].append(rows)
        self._new_captures: list[Capture] = []
        self._old_captures: list[Capture] = []

    def plan_subjects(self, enrolled: Mapping[str, EnrolledKeys]) -> dict[str, SubjectPlan]:
        """Extract the originals of the `enrolled` subjects, and substitutes for those missing."""
        plans = {subject: SubjectPlan(subject, keys) for subject, keys in enrolled.items()}
        if not self._new_captures:
            self._read_captures(set().union(*(plan.enrolled_inputs for plan in plans.values())))
        originals, other_candidates = self._match_hashes(plans.values())
        self._extract_samples(originals, enrolment=False)  # they cannot be retaken

        substitutes = []
        for candidate in other_candidates:
            plan = candidate.plan
            if plan.enrolled_keys.keys() - plan.moved_hashes:
                substitutes.append(candidate)
            else:
                plan.record_unused(candidate.new_samples[0], "it was never enrolled")
        self._extract_samples(list(self._iter_accepted_substitutes(substitutes)), enrolment=True)
        return plans

    def list_unenrolled_rows(self, subjects: Collection[str]) -> list[dict[str, str]]:
        ids = self._manifest.ids
        return [
            {"subject": subject, "id": str(ids[row]), "detail": "nobody is enrolled under this id"}
            for subject, attempts in self._attempts_by_subject.items()
            if subject not in subjects
            for row, *_ in attempts
        ]

    def explain_loss(self, plan: SubjectPlan) -> str | None:
        """Return why a subject has no template of an input that both models compare, or None."""
        if not plan.samples:
            details = list(dict.fromkeys(row["detail"] for row in plan.unused))
            return "; ".join(details[:MAX_CAUSE_COUNT]) or "the manifest has no row of this id"
        layout = self._model.layout
        lost_inputs = plan.enrolled_inputs & layout.policy.output.modalities
        for sample in plan.samples.values():
            lost_inputs -= layout.find_extracted_inputs(sample.record)
        return f"no row gave a template of {_quote_names(lost_inputs)}" if lost_inputs else None

    def _read_captures(self, old_inputs: set[str]) -> None:
        """The old inputs' names come from the records, since the old model may no longer load."""
        new_inputs = self._model.inputs
        self._new_captures = self._list_captures(new_inputs, old_inputs.difference(new_inputs))
        self._old_captures = self._new_captures
        if not (self.force or old_inputs.issubset(new_inputs)):
            try:
                self._old_captures = self._list_captures(old_inputs, set(new_inputs) - old_inputs)
            except InputError as error:
                raise InputError(
                    f"{error}. The rows are checked by the inputs that were enrolled; --force "
                    "takes them unchecked"
                ) from error

    def _list_captures(self, input_names: Iterable[str], other_inputs: set[str]) -> list[Capture]:
        bindings = {name: self._bindings[name] for name in self._bindings.keys() - other_inputs}
        available_inputs = self._manifest.among(sorted(input_names), bindings)
        return self._manifest.captures(available_inputs, bindings)

    def _match_hashes(
        self, plans: Iterable[SubjectPlan]
    ) -> tuple[list[Replacement], list[Candidate]]:
        """Return the originals of `plans`, and their attempts that hold none."""
        attempts = [
            (plan, rows)
            for plan in plans
            for rows in self._attempts_by_subject.get(plan.subject, ())
        ]

        def iter_samples(captures: list[Capture]) -> Iterator[list[Capture]]:
            selections = [[captures[row] for row in rows] for _, rows in attempts]
            return self._runner.iter_expansions(selections, "Checking the originals")

        if self._old_captures is self._new_captures:
            old_expansions, new_expansions = tee(iter_samples(self._new_captures))
        else:
            old_expansions = iter_samples(self._old_captures)
            new_expansions = iter_samples(self._new_captures)
        originals, other_candidates = [], []
        for old_samples, new_samples, (plan, rows) in zip(
            old_expansions, new_expansions, attempts, strict=True
        ):
            candidate = Candidate(plan, rows, new_samples)
            enrolled_samples = list(_iter_enrolled_parts(old_samples, plan.enrolled_keys))
            for sample in enrolled_samples:
                attempt = [self._select_new_sample(candidate, sample)]
                originals.append(Replacement(plan, attempt, sample.content_hash))
            if not enrolled_samples:
                other_candidates.append(candidate)
        return originals, other_candidates

    def _iter_accepted_substitutes(self, candidates: list[Candidate]) -> Iterator[Replacement]:
        if self.force or not candidates:
            for plan, rows, _ in candidates:
                yield Replacement(plan, [self._new_captures[row] for row in rows])
            return
        try:
            old_model = self._gallery.model
        except MultibioError as error:
            for plan, _, (sample, *_) in candidates:
                plan.record_unused(sample, f"it is no original, and cannot be verified: {error}")
            return
        runner = replace(self._runner, layout=old_model.layout, required_inputs=())
        attempts = [
            [_select_inputs(self._old_captures[row], plan.enrolled_inputs) for row in rows]
            for plan, rows, _ in candidates
        ]
        results = runner.iter_extractions(attempts, label="Verifying substitutes")
        for result, candidate in zip(results, candidates, strict=True):
            plan = candidate.plan
            if isinstance(result, Failure):
                plan.record_unused(candidate.new_samples[0], str(result))
                continue
            for capture, record in result:
                sample = _select_inputs(capture, old_model.policy.output.modalities)
                probe = Template(old_model.extraction, sample.content_hash, record)
                if self._is_verified(plan.subject, probe):
                    yield Replacement(plan, [self._select_new_sample(candidate, sample)])
                else:
                    plan.record_unused(sample, "it is no original, and is not verified as this id")

    def _is_verified(self, subject: str, probe: Template) -> bool:
        """Each input must also favour a match by itself."""
        separable_inputs = find_separable_inputs(self._gallery.model.policy.output)
        required_inputs = [name for name in separable_inputs if name in probe.inputs]
        try:
            return bool(self._gallery.verify(subject, probe, require=required_inputs))
        except NotEnrolled:  # another process has removed the subject
            return False

    def _select_new_sample(self, candidate: Candidate, checked_sample: Capture) -> Capture:
        """Return the new model's capture of the same data, without any input that is unchecked."""
        checked_hashes = set(checked_sample.hashes.values())
        sample = max(
            candidate.new_samples, key=lambda new: len(checked_hashes & {*new.hashes.values()})
        )
        checked_inputs = {name for name, value in sample.hashes.items() if value in checked_hashes}
        if not self.force and (omitted_inputs := sample.inputs.keys() - checked_inputs):
            detail = f"its input {_quote_names(omitted_inputs)} was never enrolled"
            candidate.plan.record_unused(sample, detail)
            sample = _select_inputs(sample, checked_inputs)
        # With a known hash, a video's frame is not expanded into all the frames again.
        return replace(sample, known_hash=sample.content_hash)

    def _extract_samples(self, replacements: list[Replacement], enrolment: bool) -> None:
        """With `enrolment`, the gates that are only for enrolment apply too."""
        attempts = [replacement.attempt for replacement in replacements]
        results = self._runner.iter_extractions(attempts, enrolment)
        for result, (plan, attempt, enrolled_hash) in zip(results, replacements, strict=True):
            if isinstance(result, Failure):
                plan.record_unused(attempt[0], str(result))
                continue
            plan.moved_hashes.add(enrolled_hash)
            for capture, record in result:
                content_hash = capture.content_hash
                plan.samples[content_hash] = SampleRow(plan.subject, content_hash, record)


def _iter_enrolled_parts(captures: list[Capture], enrolled_keys: EnrolledKeys) -> Iterator[Capture]:
    """Yield those of `captures`, or of their subsets of inputs, that are enrolled samples."""
    for capture, input_names in product(captures, dict.fromkeys(enrolled_keys.values())):
        if input_names <= capture.inputs.keys():
            part = _select_inputs(capture, input_names)
            if part.content_hash in enrolled_keys:
                yield part


def _select_inputs(capture: Capture, input_names: Collection[str]) -> Capture:
    inputs = {name: source for name, source in capture.inputs.items() if name in input_names}
    return capture if len(inputs) == len(capture.inputs) else replace(capture, inputs=inputs)


def _quote_names(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
