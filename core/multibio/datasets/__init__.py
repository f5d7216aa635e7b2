"""Input data: manifests, protocols, captures, images and score files."""
