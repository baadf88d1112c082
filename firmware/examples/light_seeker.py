"""Sweeps a light sensor on a servo, remembers the brightest heading and turns back to it. Then it looks again.

Servo signal on D3, with its own 5 V supply and a shared ground.
A photoresistor from 3.3 V to A0, and 10k on to ground.
"""

import network
import utime
from fpioa_manager import fm
from machine import PWM, Timer

SERVO_PIN = 22  # D3
STEP_DEGREES = 5
SAMPLES = 4
REST_MS = 5000

io = fm.fpioa  # the analog inputs belong to the ESP32
for pin, function in zip((25, 8, 9), (io.GPIOHS10, io.GPIOHS11, io.GPIOHS12)):
    fm.register(pin, function, force=True)
for pin, function in zip((28, 26, 27), (io.SPI1_D0, io.SPI1_D1, io.SPI1_SCLK)):
    fm.register(pin, function, force=True)
esp32 = network.ESP32_SPI(cs=io.GPIOHS10, rst=io.GPIOHS11, rdy=io.GPIOHS12, spi=1)
servo = PWM(Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PWM), freq=50, duty=7.5, pin=SERVO_PIN)


def turn(degrees: int, wait_ms: int) -> None:
    servo.duty(2.5 + degrees / 18)  # pulses of 0.5 to 2.5 ms in every 20
    utime.sleep_ms(wait_ms)


def light_at(degrees: int) -> int:
    turn(degrees, 60)
    return sum(esp32.adc((0,))[0] for _ in range(SAMPLES)) // SAMPLES


try:
    while True:
        turn(0, 600)
        light, heading = max((light_at(degrees), degrees) for degrees in range(0, 181, STEP_DEGREES))
        print("brightest at %d degrees: %d" % (heading, light))
        turn(heading, REST_MS)
finally:
    servo.disable()
