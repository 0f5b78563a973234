"""Draws from a model."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mixserve.core.arrays import Floats, Integers
from mixserve.core.control import Control
from mixserve.core.errors import InputError
from mixserve.core.models.entries import Entry, read_model
from mixserve.core.results import Simulation

_CHUNK_NUMBERS = 1 << 16
"""Each chunk has a generator of its own, so the draws are the same on any threads, and when streamed."""


def fresh_seed() -> int:
    return secrets.randbelow(2**53)


def draw(entries: Sequence[Entry], n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
    """Values, or rows, and their labels."""
    borders, d = np.cumsum([entry.values["weight"] for entry in entries]), entries[0].dimensions
    marks, labels = rng.random(n) * borders[-1], np.zeros(n, np.uint8 if len(entries) < 256 else np.int64)
    for border in borders[:-1]:
        labels += marks >= border
    data, order, first = np.empty(n if d == 1 else (n, d)), labels.argsort(kind="stable"), 0
    for entry, count in zip(entries, np.bincount(labels, minlength=len(entries)).tolist(), strict=True):
        refusal = InputError(
            f"This {entry.family.name} gives numbers too large to hold. Use smaller parameters.", entry.pointer
        )
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                values = entry.family.sample(rng, entry.values, count)
        except (ValueError, OverflowError):
            raise refusal from None
        if not np.isfinite(values).all():
            raise refusal
        data[order[first : (first := first + count)]] = values
    return data, labels.astype(np.int64)


def simulate_chunks(
    model: Mapping[str, Any], n: int, seed: int, control: Control | None = None
) -> Iterator[Simulation]:
    """`simulate`, a part at a time. The first part is drawn at once, so a bad model fails before anything is sent."""
    entries, workers = read_model(model), (control := control or Control()).workers
    if n < 0:
        raise InputError("n must be 0 or above.", "/n")
    rows = max(_CHUNK_NUMBERS // entries[0].dimensions, 1024)

    def chunk(first: int) -> Simulation:
        control.check()
        data, labels = draw(entries, min(rows, n - first), np.random.default_rng([seed, first]))
        return Simulation(data=data[:, None] if entries[0].as_vector else data, labels=labels, seed=seed)

    def chunks(head: Simulation) -> Iterator[Simulation]:
        yield head
        firsts, group = range(rows, n, rows), 8 * workers.threads
        for at in range(0, len(firsts), group):
            yield from workers.map(chunk, firsts[at : at + group])

    return chunks(chunk(0))


def simulate(model: Mapping[str, Any], n: int, seed: int | None = None, control: Control | None = None) -> Simulation:
    """n independent draws, with the component that each came from."""
    seed = fresh_seed() if seed is None else seed
    chunks = list(simulate_chunks(model, n, seed, control))
    data, labels = (
        np.concatenate([chunk["data"] for chunk in chunks]),
        np.concatenate([chunk["labels"] for chunk in chunks]),
    )
    return Simulation(data=data, labels=labels, seed=seed)
