"""Face detection and alignment in visible images (Singh, Vatsa and Noore 2008, section 6.2).

`preprocessor` is the component, and `detector` decides which face an image shows. `search` and
`triangle` propose poses, which `refinement` improves and scores.
"""

from multibio_face.visible.preprocessor import VisibleFace

__all__ = ["VisibleFace"]
