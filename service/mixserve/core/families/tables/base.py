"""What the families of tables have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mixserve.core.compile.declare import Doubles, Struct, kernel, struct
from mixserve.core.compile.linear import Triangle, triangle_size
from mixserve.core.compile.workspace import part, scratch
from mixserve.core.components.component import Role, role_of
from mixserve.core.components.family import Family
from mixserve.core.data.support import Support


@dataclass(frozen=True, eq=False, kw_only=True)
class TableFamily(Family):
    """It is not registered. It has no atoms and no bounds, since all of a request's components see a column alike."""

    description: str = ""
    support: str = "rows of a table"
    discrete: bool = False
    sample: Any = None
    is_bounded: bool
    """Whether its likelihood is, as that of counts and categories."""
    recipe: tuple[Callable[..., "TableFamily"], tuple[Any, ...]]
    """The call that made it."""

    def __post_init__(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe


def scalar_role(family: Family, support: Support) -> Role:
    """The sizes of a `Law` that is part of a larger component."""
    return role_of(family, support, 1, frozenset(), frozenset(), "VVV")


class Square(NamedTuple):
    dimensions: int
    is_dense: bool = True


@struct
class Equations(Struct):
    """Symmetric linear equations. Its sizes are a `Square`."""

    triangle: Triangle = part(Triangle)
    matrix: Doubles = scratch(lambda sizes: triangle_size(*sizes))

    @kernel
    def solve(self, free: Doubles, vector: Doubles) -> None:
        """In place, for the coordinates that are free. It spoils the matrix."""
        for i in range(self.triangle.dimensions):
            vector[i] = vector[i] if free[i] else 0.0
            for j in range(i + 1):
                if not (free[i] and free[j]):
                    self.matrix[self.triangle.row(i) + j] = 1.0 * (i == j)
        self.triangle.cholesky(self.matrix)
        self.triangle.solve_lower(self.matrix, vector)
        self.triangle.solve_upper(self.matrix, vector)
