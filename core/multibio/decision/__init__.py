"""From scores to decisions: calibration, thresholds, gates and guards."""
