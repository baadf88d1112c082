"""Reads a card's values out of the MaixPy or CanMV script that came with a model. No script is ever run."""
