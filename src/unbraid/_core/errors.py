"""The exception and the warning class that users see."""


class InputError(ValueError):
    """Invalid input. The message names the cause and the remedy."""


class FitWarning(UserWarning):
    """A reason to doubt a result. The same message is in the result's ``warnings``."""
