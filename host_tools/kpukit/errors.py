"""The one exception that users are meant to see."""


class KpukitError(Exception):
    """An expected failure. Its message names the cause and then the next step."""
