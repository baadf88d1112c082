"""The firmware modules that also run on the PC, so that each wire format and rule is written once."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # Once installed, they are in kpukit.firmware. In a checkout, a type checker finds only firmware/'s flat modules.
    from kpukit.firmware import *  # noqa: F403

    # isort: split
    import actions
    import agent
    import appfiles
    import cardreader
    import protocol
    import rehearsal
    import tracking
else:
    from kpukit.firmware import actions, agent, appfiles, cardreader, protocol, rehearsal, tracking

__all__ = ["actions", "agent", "appfiles", "cardreader", "protocol", "rehearsal", "tracking"]
