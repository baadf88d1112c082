"""An imitation of MaixPy v1, on CPython. Start at `board.Board`.

From the bottom up, with imports pointing only down:

1. `arguments`, `printing`, `memory` and `filesystem`, which `state.BoardState` gathers: all that the firmware keeps.
2. The `mod_*` files, each a module that scripts import, built with `binding` over that state. `modules` lists them.
3. `language` and `interpreter`, which compile and run a script, and `board.Board`, which has one. `restrictions` holds
   the script to the real firmware's names, which are in names.toml.
4. `boot` and `console`, which start scripts as the firmware does.
"""
