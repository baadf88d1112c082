"""The jobs. `import kpukit` gives each, and each command calls one."""
