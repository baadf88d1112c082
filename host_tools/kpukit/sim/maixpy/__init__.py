"""MaixPy's modules in software, as strict as the board's."""
