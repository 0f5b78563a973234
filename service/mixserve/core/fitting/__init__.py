"""Runs of EM, the search over their starts, and the choice among models."""
