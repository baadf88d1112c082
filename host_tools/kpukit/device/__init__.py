"""What goes on a board: settings, main.py, MaixPy builds, the flash map and packages."""
