"""Data sets: files under the operator's root, and where the passes over them run."""
