"""The KPU in software."""
