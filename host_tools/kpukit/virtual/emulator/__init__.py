"""Real firmware on a simulated board. Start at `power.Emulator`.

It joins the chip (`virtual.k210`) to its parts (`virtual.parts`) in `wiring`, keeps the board's files in real file
systems in `drives`, and gives each snapshot the next picture in `scene`, which needs `calls`. `script` runs one script,
with the files that `placing` gives it.
"""
