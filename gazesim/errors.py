"""The errors that users see."""


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause and what to do about it.

    The command line prints the message alone and exits with code 2.
    """


class Fallback(UserWarning):
    """A faster way does not work here, and the run goes on in a slower one."""


def cause(error: Exception) -> str:
    """The first line of a library's `error`, for a message of our own."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
