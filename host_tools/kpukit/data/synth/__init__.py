"""Labelled scenes made from one picture per class."""
