"""The failures that users are meant to see, and that their programs may catch.

A message names the cause and then the next step. It names an argument as Python writes it, in backticks: `out`, or
`overwrite=True`. The command line turns those into its own flags, so the library never speaks of `--overwrite`.
Warnings follow the same rule.
"""

from pathlib import Path


class KpukitError(Exception):
    """An expected failure. Every other error here is one of these.

    Example:
        >>> try:
        ...     kpukit.load("no-such.kmodel")
        ... except kpukit.KpukitError as error:
        ...     print(error)
    """


class BoardFault(KpukitError):
    """The script on the board reported a fault, or ended in a traceback."""


class CompilerUnavailable(KpukitError):
    """nncase cannot run on this computer as it is now."""


class NoLabels(KpukitError):
    """There are pictures, and nothing that labels any of them. Labels that cannot be used raise a plain KpukitError."""


class UnusableCard(KpukitError):
    """A model's card is at fault, and the model before it may be sound."""


class UnreadablePicture(KpukitError):
    """A file cannot be decoded as a picture.

    Attributes:
        path: The file.
        cause: What is wrong with it, in a few words.
    """

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        advice = "Save it again as JPEG or PNG, or remove it" if self.path.is_file() else "Check the path"
        return f"{self.path} cannot be read as a picture ({self.cause}). {advice}."
