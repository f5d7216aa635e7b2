"""The tables of a gallery file: sample blocks, the member index, the log and encryption."""
