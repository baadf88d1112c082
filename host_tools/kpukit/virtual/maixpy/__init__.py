"""A Maixduino running MaixPy v1, in software. Start at `board.Board`.

Each `mod_*` file is a module that scripts import; the other files are the hardware and the language beneath them.
"""
