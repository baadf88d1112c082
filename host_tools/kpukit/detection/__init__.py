"""From a picture to the network's input, and from its output to boxes."""
