"""The label writers' way to `kpukit.files`."""

from kpukit.files import write_text

__all__ = ["write_text"]
