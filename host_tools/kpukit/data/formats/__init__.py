"""One module for each way of saving labels."""
