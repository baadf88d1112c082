"""The KPU-shaped networks and how they are trained."""
