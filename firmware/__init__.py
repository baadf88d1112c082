"""The MicroPython that runs on the board. This file only makes the folder ship as `kpukit.firmware`."""
