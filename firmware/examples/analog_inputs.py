"""Prints the six analog inputs, from 0 to 4095. The K210 has no ADC, so it asks the Maixduino's ESP32 over SPI.

The inputs take 3.3 V at most. The ESP32 needs Sipeed's firmware, and shares its SPI pins with the SD card.
"""

import network
import utime
from fpioa_manager import fm

io = fm.fpioa
for pin, function in zip((25, 8, 9), (io.GPIOHS10, io.GPIOHS11, io.GPIOHS12)):
    fm.register(pin, function, force=True)
for pin, function in zip((28, 26, 27), (io.SPI1_D0, io.SPI1_D1, io.SPI1_SCLK)):
    fm.register(pin, function, force=True)
esp32 = network.ESP32_SPI(cs=io.GPIOHS10, rst=io.GPIOHS11, rdy=io.GPIOHS12, spi=1)

while True:
    try:
        print(" ".join("A%d=%d" % reading for reading in enumerate(esp32.adc())))
    except ValueError:
        print("The ESP32 did not answer. If this lasts, take out the SD card and restart.")
    utime.sleep_ms(200)
