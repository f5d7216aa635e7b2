"""Snapshots: a component's outputs on synthetic inputs, which show whether a release changes it."""
