"""The camera frame, into which every picture is fitted. It imports nothing, so that quick commands stay quick."""

FRAME_SIZE = (320, 240)
