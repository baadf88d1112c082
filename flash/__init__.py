"""The flash map and udev rule. This file only makes the folder ship as `kpukit.flash_files`."""
