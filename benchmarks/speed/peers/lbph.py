"""Decode a manifest's faces and score its test trials with OpenCV's LBPH: lbph.py MANIFEST OUT"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np

manifest_path, output_path = map(Path, sys.argv[1:])
rows = list(csv.DictReader(manifest_path.read_text().splitlines()))
images = {
    row["visible"]: cv2.imread(manifest_path.parent / row["visible"], cv2.IMREAD_GRAYSCALE)
    for row in rows
}
test_rows = [row for row in rows if row["split"] == "test"]
references = [row["visible"] for row in test_rows if row["role"] == "reference"]
probes = [row["visible"] for row in test_rows if row["role"] == "probe"]

lbph = cv2.face.LBPHFaceRecognizer.create()
lbph.train([images[name] for name in references], np.arange(len(references)))
with output_path.open("w") as file:
    writer = csv.writer(file)
    for probe in probes:
        collector = cv2.face.StandardCollector.create()
        lbph.predict_collect(images[probe], collector)
        for index, distance in collector.getResults():
            writer.writerow((references[index], probe, distance))
