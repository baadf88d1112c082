"""Everything that talks to a Maixduino: flashing, the REPL, deploying and monitoring."""
