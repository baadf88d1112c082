"""Running a kmodel on the PC: from a picture, through the KPU's arithmetic, to boxes or a class."""
