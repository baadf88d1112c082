"""A Maixduino in software, behind a real serial port."""
