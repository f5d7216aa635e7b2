"""The conformance checks of each component kind, as subclasses of `base.Suite`."""
