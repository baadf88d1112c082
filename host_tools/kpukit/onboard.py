"""The firmware modules that also run on the PC, so that each wire format and rule is written once."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # in the checkout they are flat modules in firmware/
    import actions
    import agent
    import cardreader
    import protocol
else:
    from kpukit.firmware import actions, agent, cardreader, protocol

__all__ = ["actions", "agent", "cardreader", "protocol"]
