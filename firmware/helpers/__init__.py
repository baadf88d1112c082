"""The parts of `kpukit_board`, which an app imports. This file only makes the folder ship in the package."""
