"""The data that the runner evaluates on: manifests, and score tables in memory or on disk."""
