"""Plugin-based biometric fusion.

These names and `multibio.toolkit` are the public API. Each is imported on first use, so that the
command line starts without numpy. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
