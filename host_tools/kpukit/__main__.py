"""`python -m kpukit`, for when the `kpukit` command is not on the PATH."""

from kpukit.cli import main

if __name__ == "__main__":
    main()
