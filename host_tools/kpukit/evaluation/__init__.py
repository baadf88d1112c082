"""Scores, plots and the report. Takes predictions, never a Keras model."""
