"""An emulated Kendryte K210, which runs real firmware images. Start at `chip.Chip`.

From the bottom up: `engine` runs instructions, `core` adds traps and sleep, and `idle` finds the loops that only wait.
`memory`, `sysctl` and `bus` are what a core can address. Every other file is one peripheral.

Registers have the names that Kendryte's standalone SDK gives them, and each file names the drivers that it follows,
from the SDK's lib/drivers. A behaviour that no driver shows is marked as assumed.
"""
