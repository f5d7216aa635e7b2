"""Radiometric FLIR JPEGs. ExifTool's tables of FLIR tags document the format."""
