"""mixserve fits and simulates normal distributions and finite mixtures."""

__version__ = "0.1.0"
