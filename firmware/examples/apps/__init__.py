"""Example apps, for `--app`. This file only makes the folder ship in the package."""
