"""Whole jobs, such as training and simulating, made by joining the packages below."""
