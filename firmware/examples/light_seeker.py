"""Sweeps a light sensor on a servo, remembers the brightest heading and turns back to it. Then it looks again.

Servo signal on D3, with its own 5 V supply and a shared ground.
A photoresistor from 3.3 V to A0, and 10k on to ground.
"""

import network
import utime
from fpioa_manager import fm
from machine import PWM, Timer

SERVO_PIN = 22  # D3
SENSOR_INPUT = 0  # A0
STEP_DEGREES = 5
SAMPLES = 4
REST_MS = 5000

io = fm.fpioa  # the analog inputs belong to the ESP32
fm.register(25, io.GPIOHS10, force=True)
fm.register(8, io.GPIOHS11, force=True)
fm.register(9, io.GPIOHS12, force=True)
fm.register(28, io.SPI1_D0, force=True)
fm.register(26, io.SPI1_D1, force=True)
fm.register(27, io.SPI1_SCLK, force=True)
esp32 = network.ESP32_SPI(cs=io.GPIOHS10, rst=io.GPIOHS11, rdy=io.GPIOHS12, spi=1)

timer = Timer(Timer.TIMER0, Timer.CHANNEL0, mode=Timer.MODE_PWM)
servo = PWM(timer, freq=50, duty=7.5, pin=SERVO_PIN)


def turn(degrees: int, wait_ms: int) -> None:
    """Send the servo to a heading from 0 to 180, and wait."""
    servo.duty(2.5 + degrees / 18)  # pulses of 0.5 to 2.5 ms in every 20
    utime.sleep_ms(wait_ms)


def light_at(degrees: int) -> int:
    """Turn to a heading, and measure the light there."""
    turn(degrees, 60)
    total = 0
    for _ in range(SAMPLES):
        (level,) = esp32.adc((SENSOR_INPUT,))
        total += level
    return total // SAMPLES


try:
    while True:
        turn(0, 600)
        sweep = [(light_at(degrees), degrees) for degrees in range(0, 181, STEP_DEGREES)]
        light, heading = max(sweep)
        print("brightest at %d degrees: %d" % (heading, light))
        turn(heading, REST_MS)
finally:
    servo.disable()
