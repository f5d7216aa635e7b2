"""The result of enrolling a capture."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from multibio.contracts.errors import Reason
from multibio.engine.extraction import SampleFailure
from multibio.engine.samples import SampleStore
from multibio.gallery.admission import Admission
from multibio.verification.attempt_records import AttemptExtractions

type EnrolmentOutcome = Literal["enrolled", "already enrolled", "failed", "refused"]


class Enrolment(NamedTuple):
    """The result of enrolling one capture.

    Attributes:
        subject: The subject's id, as it is stored.
        outcome: "enrolled", "already enrolled", "failed", or "refused" for a clash.
        failures: Each input that was absent, each step that failed, and any clash.
        unfamiliar: The inputs that a guard would withhold against a similar sample.
        remarks: The components' remarks on the capture.
    """

    subject: str
    outcome: EnrolmentOutcome
    failures: list[dict[str, str]]
    unfamiliar: Sequence[str] = ()
    remarks: Sequence[str] = ()


def describe_enrolment(
    subject: str, extractions: AttemptExtractions, samples: SampleStore, admission: Admission
) -> Enrolment:
    """Summarise one attempt, whose `extractions` are by rows of `samples`."""
    failures = [failure for item in extractions.values() for failure in item.failures]
    present_inputs = {name for row in extractions for name in samples.captures[row].inputs}
    failures = [
        failure
        for failure in dict.fromkeys(failures)
        if failure.reason != Reason.MISSING or failure.step not in present_inputs
    ]
    clashing_rows = [row for row in extractions if row in admission.clashes]
    outcome: EnrolmentOutcome
    if clashing_rows:
        capture = samples.captures[clashing_rows[0]]
        clash = admission.clashes[clashing_rows[0]]
        detail = f"{capture.describe_inputs(frozenset(capture.inputs))}: {clash}"
        failures.append(SampleFailure("gallery", Reason.CLASH, detail))
        outcome = "refused"
    elif not any(item.record for item in extractions.values()):
        outcome = "failed"
    else:
        outcome = "enrolled" if admission.added_rows & extractions.keys() else "already enrolled"
    withheld_inputs = (name for item in extractions.values() for name in item.withheld_inputs)
    return Enrolment(
        subject=subject,
        outcome=outcome,
        failures=[failure.to_json() for failure in failures],
        unfamiliar=list(dict.fromkeys(withheld_inputs)),
        remarks=list(dict.fromkeys(text for row in extractions for text in samples.remarks[row])),
    )
