"""The one exception that users see."""


class ProfjobError(Exception):
    """A fault that the user can put right. The message names the cause and the way out."""


def cause(error: BaseException) -> str:
    """An exception as the few words that follow a colon in a message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) or type(error).__name__
