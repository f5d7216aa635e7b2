"""The speed and memory of every feature, beside its peers in the same run. Needs glibc Linux."""
