"""Users' pictures and labels."""
