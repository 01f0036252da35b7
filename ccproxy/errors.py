"""The exception type for user-facing errors."""


class CcproxyError(Exception):
    """A problem the user can act on. The message names the cause and the next step."""
