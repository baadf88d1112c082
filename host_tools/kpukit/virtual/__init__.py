"""Boards with no hardware.

`board.SimulatedBoard` is what any of them shows to the world outside: a camera, an LCD, serial ports, pins and a
clock. `maixpy/` makes one that runs scripts, by imitating MaixPy. `installing` and `recording` put things on a board
and take its results away, and `maixduino.VirtualBoard` serves one on a serial port, with a `cable` and a boot `rom`.
"""
