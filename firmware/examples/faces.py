"""Boxes round faces, on the LCD and the serial terminal, with Sipeed's stock model and MaixPy's own decoder.

First: kpukit flash face_model_at_0x300000.kfpkg
run_yolo2 corrupts memory at an eleventh box. For a crowd, use `kpukit deploy` on that package instead.
"""

import KPU as kpu
import lcd
import sensor

ANCHORS = (1.889, 2.5245, 2.9465, 3.94056, 3.99987, 5.3658, 5.155437, 6.92275, 6.718375, 9.01025)
THRESHOLD = 0.5
OVERLAP = 0.3
GREEN = (0, 255, 0)

lcd.init()
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.run(1)

task = kpu.load(0x300000)
try:
    kpu.init_yolo2(task, THRESHOLD, OVERLAP, len(ANCHORS) // 2, ANCHORS)
    while True:
        frame = sensor.snapshot()
        for face in kpu.run_yolo2(task, frame) or ():
            score = face.value()
            x, y, w, h = face.rect()
            print("face %.2f x=%d y=%d w=%d h=%d" % (score, x, y, w, h))
            frame.draw_rectangle(x, y, w, h, color=GREEN, thickness=2)
            frame.draw_string(x + 4, y + 2, "%.2f" % score, color=GREEN)
        lcd.display(frame)
finally:
    kpu.deinit(task)  # or the IDE's next Run finds the memory still taken
