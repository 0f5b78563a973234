"""RFC 9457 problem documents."""

from pydantic import Field

from mixserve.schemas.base import Absent, Reply


class FieldProblem(Reply):
    pointer: str = Field(description="A JSON pointer into the request.", examples=["/data/17"])
    detail: str


class Problem(Reply):
    type: str
    title: str
    status: int
    detail: str = Field(description="The cause and the mend.")
    errors: list[FieldProblem] | Absent = Field(None, description="At most 20.")
