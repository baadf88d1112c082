"""An emulated Kendryte K210, which runs real firmware images."""
