"""A two-wheeled robot that turns left for one object, right for another, and stands still for anything else.

Train a classifier on three folders, such as clip, flower and nothing, and `kpukit deploy` it. Then run this.
The motor driver's inputs go to D2 (left wheel) and D3 (right wheel), each with 10k to ground.
"""

import KPU as kpu
import lcd
import sensor
from fpioa_manager import fm
from Maix import GPIO

TURNS = {0: "LEFT", 1: "RIGHT"}  # by class number: `kpukit inspect` lists the labels in order
SURE, HOLD = 0.8, 3  # move only on this score, for this many frames running

fm.register(21, fm.fpioa.GPIOHS0, force=True)
fm.register(22, fm.fpioa.GPIOHS1, force=True)
left_wheel, right_wheel = GPIO(GPIO.GPIOHS0, GPIO.OUT, value=0), GPIO(GPIO.GPIOHS1, GPIO.OUT, value=0)


def drive(command: str) -> None:
    left_wheel.value(command == "RIGHT")
    right_wheel.value(command == "LEFT")
    print(command)


lcd.init()
sensor.reset()
sensor.set_pixformat(sensor.RGB565)
sensor.set_framesize(sensor.QVGA)
sensor.run(1)

task = kpu.load(0x300000)
try:
    first_layer = kpu.netinfo(task)[0]
    size = first_layer.wi(), first_layer.hi()
    recent = ["STOP"] * HOLD
    while True:
        frame = picture = sensor.snapshot()
        if size != (320, 240):  # the model looks at the middle square
            picture = frame.cut(40, 0, 240, 240).resize(*size)
            picture.pix_to_ai()
        scores = kpu.forward(task, picture)[:]
        best = max(scores)
        recent = recent[1:] + [TURNS.get(scores.index(best), "STOP") if best >= SURE else "STOP"]
        drive(recent[0] if len(set(recent)) == 1 else "STOP")
        lcd.display(frame)
finally:
    drive("STOP")
    kpu.deinit(task)
