"""All code for the file formats of earlier releases."""
