"""Single-sample utilities: registration, format conversion and demonstration data."""
