"""What reading a body raises, besides the core's `InputError`."""


class Unreadable(ValueError):
    """The bytes are not in the format that they claim. The message names the cause and the mend."""


class TooLarge(ValueError):
    """The input is past a size limit. The message names the limit."""
