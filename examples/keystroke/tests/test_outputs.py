"""Pins the outputs of each component's `version`. The first run writes snapshots/; commit that."""

from pathlib import Path

from multibio import check_snapshots


def test_outputs_are_unchanged():
    check_snapshots("multibio_keystroke", Path(__file__).with_name("snapshots"))
