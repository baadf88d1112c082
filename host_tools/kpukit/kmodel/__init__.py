"""The kmodel v3 format, its card, and what a model costs on the board."""
