"""Boards with no hardware: the mock MaixPy, and the serial port that serves it."""
