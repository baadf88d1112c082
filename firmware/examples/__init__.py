"""Short stand-alone scripts for MaixPy IDE. This file only makes the folder ship in the package."""
