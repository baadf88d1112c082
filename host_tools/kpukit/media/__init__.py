"""Pictures, videos, webcams, drawing and windows."""
