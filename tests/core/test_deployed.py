"""The errors of a stored model at its own threshold."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import multibio

GRAPHS = """
graphs:
  guarded:
    inputs: [a, b]
    nodes:
      first:  {matcher: point, from: a, with: {last: 7}}
      second: {matcher: point, from: b}
      fused:  {belief_fuser: sum, from: [first, second]}
      gate:   {gate: max-value, from: b}
      guard:  {guard: magnitude, from: a}
    output: fused
"""


def create_captures(subject_count, seed):
    rng = np.random.default_rng(seed)
    subjects = np.arange(subject_count).repeat(3)
    centres = rng.normal(size=(2, subject_count, 8))
    a, b = centres[:, subjects] + 0.5 * rng.normal(size=(2, len(subjects), 8))
    return {"subject": subjects, "a": a, "b": b}


def test_deployed_errors_equal_those_of_verify_and_template(toys, tmp_path):
    (tmp_path / "graphs.yaml").write_text(GRAPHS)
    registry = multibio.Registry([tmp_path / "graphs.yaml"], [toys.__file__])
    path = tmp_path / "door.model"
    options = {"fmr": 0.005, "require": "a", "registry": registry, "save": path}
    model = multibio.train("guarded", create_captures(30, 0), **options)

    columns = create_captures(6, 1)
    columns["a"][0] = 0  # no template of a required input
    columns["b"][3] = 30  # vetoed
    columns["a"][6:9, -1] = 15  # withheld by the guard
    columns["a"][10] = columns["b"][10] = 0  # a probe with no template
    is_reference = np.arange(18) % 3 == 0
    manifest = pl.DataFrame(columns | {"role": np.where(is_reference, "reference", "probe")})
    result = multibio.evaluate([str(path)], manifest, registry=registry, fmrs=[0.1])
    system = result.metrics["systems"][str(path)]

    captures = [{"a": a, "b": b} for a, b in zip(columns["a"], columns["b"], strict=True)]
    decisions = {"genuine": [], "impostor": []}
    for reference, probe in product(np.flatnonzero(is_reference), np.flatnonzero(~is_reference)):
        decision = model.verify(captures[reference], captures[probe]).decision
        decisions["genuine" if reference // 3 == probe // 3 else "impostor"].append(decision)
    deployed = system["deployed"]
    assert (deployed["target_fmr"], deployed["threshold"]) == (0.005, model.facts["threshold"])
    assert deployed["frr"] == pytest.approx(1 - decisions["genuine"].count("accept") / 12)
    assert deployed["far"] == pytest.approx(decisions["impostor"].count("accept") / 60)
    assert deployed["no_decision"] == {
        name: outcomes.count("none") / len(outcomes) for name, outcomes in decisions.items()
    }
    assert system["doubts"]["unfamiliar"] > 0
    assert list(system["at_fmr"]) == ["0.1"]

    failed_count = 0
    for row in np.flatnonzero(is_reference):
        try:
            model.template(captures[row])
        except multibio.Failure:
            failed_count += 1
    assert system["failure_to_enrol"] == {"rate": 2 / 6, "count": failed_count, "samples": 6}

    attempts = manifest.with_columns(attempt=np.where(is_reference, -1, np.arange(18)))
    attempts = pl.concat(
        [
            attempts,
            attempts[1].with_columns(
                role=pl.lit("reference"), attempt=pl.lit(-1, pl.Int64), a=attempts["a"][2:3]
            ),
        ]
    )
    systems = multibio.evaluate([str(path)], attempts, registry=registry).metrics["systems"]
    assert systems[str(path)]["failure_to_enrol"] == {"rate": 1 / 6, "count": 1, "samples": 6}

    frr_text = f"({deployed['counts']['false_rejections']}/12)"
    for text in (str(result), result.report()):
        assert text.index(frr_text) < text.index("33.33% (2/6)") < text.index("EER")
