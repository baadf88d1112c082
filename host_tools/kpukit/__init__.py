"""Train, simulate and deploy detectors and classifiers for the Kendryte K210.

`__init__.pyi` lists every job and type. Each is imported when it is first used, so that `import kpukit` is instant.
"""

from typing import Any

import lazy_loader

from kpukit.core.arm32 import explaining_left_out

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    with explaining_left_out():
        return _load(name)
