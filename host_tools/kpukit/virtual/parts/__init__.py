"""What is wired to the emulated K210 on a Maixduino, and the file systems that its flash and SD card hold."""
