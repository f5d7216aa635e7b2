"""Compare the central faces of two photographs with OpenCV: sface.py WEIGHTS REFERENCE PROBE"""

import sys

import cv2
import numpy as np

MIN_CONFIDENCE = 0.6

weights_directory, *image_paths = sys.argv[1:]
detector = cv2.FaceDetectorYN.create(
    f"{weights_directory}/face_detection_yunet_2023mar.onnx", "", (320, 320), MIN_CONFIDENCE
)
network = cv2.FaceRecognizerSF.create(
    f"{weights_directory}/face_recognition_sface_2021dec.onnx", ""
)
embeddings = []
for path in image_paths:
    image = cv2.imread(path)
    size = image.shape[1::-1]
    detector.setInputSize(size)
    _, faces = detector.detect(image)
    offsets = faces[:, :2] + faces[:, 2:4] / 2 - np.divide(size, 2)
    central_face = faces[np.linalg.norm(offsets, axis=1).argmin()]
    embeddings.append(network.feature(network.alignCrop(image, central_face)))
print(network.match(*embeddings, cv2.FaceRecognizerSF_FR_COSINE))
