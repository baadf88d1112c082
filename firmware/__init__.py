"""The MicroPython that runs on the board. This file only makes the folder ship as `kpukit.firmware`."""

TYPE_CHECKING = False
if TYPE_CHECKING:  # so that a type checker finds them through kpukit.onboard
    from . import actions, agent, cardreader, protocol, tracking

    __all__ = ["actions", "agent", "cardreader", "protocol", "tracking"]
