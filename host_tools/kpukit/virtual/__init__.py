"""Boards with no hardware.

`board.SimulatedBoard` is what any of them shows to the world outside: a camera, an LCD, serial ports, pins and a
clock. Two things can run scripts on it: `maixpy/` imitates MaixPy, and `emulator/` boots real firmware on the chip in
`k210/`, with the `parts/` that are wired to that.

`installing` and `inputs` put things on a board, and `recording` and `pin_report` take its results away.
`maixduino.VirtualBoard` serves one on a serial port, with a `cable` and a boot `rom`.
"""
