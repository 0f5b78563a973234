"""What the core raises."""


class InputError(ValueError):
    """A request that cannot be served as written. `detail` names the cause and the mend."""

    def __init__(self, detail: str, pointer: str = "") -> None:
        super().__init__(detail, pointer)
        self.detail = detail
        self.pointer = pointer
        """A JSON pointer into the request, such as `/data/17`."""

    def __str__(self) -> str:
        return self.detail


class Cancelled(Exception):
    """The caller no longer wants the result."""
