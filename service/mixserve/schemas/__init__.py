"""Requests and responses, as pydantic models. Importing them imports neither Numba nor FastAPI."""
