"""Fingerprint error rates, compared with those of NBIS (mindtct and bozorth3).

    python benchmarks/fingerprint.py MANIFEST [--split train]

Both systems start from the files, and score the same trials. It needs the `nbis-py` wheel.
"""

import argparse
from functools import cache
from pathlib import Path
from typing import Any

import nbis
import numpy as np
import polars as pl

from multibio import Array, Failure, Roc, Sample, read_image
from multibio_fingerprint.enhancer import Enhancer
from multibio_fingerprint.matchers import Minutiae, RidgeTexture

DEFAULT_DPI = "500"

type Row = dict[str, Any]
"""A manifest's row, with the file's `path` and the `nbis_extractor` for its resolution."""


class MultibioSystem:
    matcher_names = ("minutiae", "ridge-texture")
    matchers = (Minutiae(), RidgeTexture())

    def extract_template(self, row: Row) -> list[Any] | None:
        """Return each matcher's template, or None after a failure to acquire."""
        try:
            ridges = Enhancer().process(Sample(read_image(row["path"]), meta=row))
            return [matcher.extract(ridges) for matcher in self.matchers]
        except Failure:
            return None

    def compare_pairs(self, templates: list[Any], pairs: Array) -> list[Any]:
        scores = []
        for index, matcher in enumerate(self.matchers):
            own_templates = [template[index] if template else None for template in templates]
            scores.append(matcher.compare_pairs(own_templates, own_templates, pairs))
        return scores


class NbisSystem:
    matcher_names = ("NBIS",)

    def extract_template(self, row: Row) -> Any:
        return row["nbis_extractor"].extract_minutiae(row["path"].read_bytes())

    def compare_pairs(self, templates: list[Any], pairs: Array) -> list[Any]:
        return [[templates[reference].compare(templates[probe]) for reference, probe in pairs]]


type System = MultibioSystem | NbisSystem


@cache
def create_nbis_extractor(dpi: str) -> Any:
    """It is cached, since creating an extractor takes ten times as long as one extraction."""
    settings = nbis.NbisExtractorSettings(
        min_quality=0.0,
        ppi=float(dpi),
        get_center=False,
        check_fingerprint=False,
        compute_nfiq2=False,
    )
    return nbis.new_nbis_extractor(settings)


def read_rows(manifest_path: Path, split: str) -> list[Row]:
    rows = pl.read_csv(manifest_path, infer_schema=False).filter(split=split).to_dicts()
    for row in rows:
        row["path"] = manifest_path.parent / row["fingerprint"]
        row["nbis_extractor"] = create_nbis_extractor(row.get("dpi") or DEFAULT_DPI)
    return rows


def list_pairs_within_groups(rows: list[Row]) -> Array:
    groups = np.array([row.get("group", "") for row in rows])
    return np.argwhere(np.triu(groups[:, None] == groups, 1))


def extract_templates(system: System, rows: list[Row]) -> list[Any]:
    return [system.extract_template(row) for row in rows]


def score_pairs(system: System, templates: list[Any], pairs: Array) -> Array:
    """Return a column for each matcher, with NaN where a pair lacks a template."""
    scores = np.full((len(pairs), len(system.matcher_names)), np.nan)
    has_template = np.array([template is not None for template in templates])
    is_comparable = has_template[pairs].all(axis=1)
    scores[is_comparable] = np.transpose(system.compare_pairs(templates, pairs[is_comparable]))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()

    rows = read_rows(arguments.manifest, arguments.split)
    pairs = list_pairs_within_groups(rows)
    subjects = np.array([row["subject"] for row in rows])
    is_genuine = subjects[pairs[:, 0]] == subjects[pairs[:, 1]]
    print("| Matcher | EER |\n|---|---|")
    for system in (MultibioSystem(), NbisSystem()):
        scores = score_pairs(system, extract_templates(system, rows), pairs)
        for name, matcher_scores in zip(system.matcher_names, scores.T, strict=True):
            print(f"| {name} | {Roc(matcher_scores, is_genuine).eer:.2%} |")


if __name__ == "__main__":
    main()
