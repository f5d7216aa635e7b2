"""Face detection in thermal images, by thresholding (Singh, Vatsa and Noore 2008, section 6.2).

`preprocessor` is the component, and `detector` decides which face an image shows. `palettes` and
`contrast` convert the image to relative temperatures from 0 to 1, `silhouette` proposes heads,
`face_score` scores them, and `symmetry` corrects their roll.
"""

from multibio_face.thermal.preprocessor import ThermalFace

__all__ = ["ThermalFace"]
