"""Ready-made models. This file only makes the folder ship as `kpukit.models`."""
