"""From a float network to a kmodel v3, by way of nncase."""
