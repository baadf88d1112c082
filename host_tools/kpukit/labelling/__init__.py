"""Drawing boxes from words and a few examples, with a large model that runs only on the PC."""
