"""Prints the six analog inputs, from 0 to 4095. The K210 has no ADC, so it asks the Maixduino's ESP32 over SPI.

The inputs take 3.3 V at most. The ESP32 needs Sipeed's firmware, and shares its SPI pins with the SD card.
"""

import network
import utime
from fpioa_manager import fm

io = fm.fpioa
fm.register(25, io.GPIOHS10, force=True)
fm.register(8, io.GPIOHS11, force=True)
fm.register(9, io.GPIOHS12, force=True)
fm.register(28, io.SPI1_D0, force=True)
fm.register(26, io.SPI1_D1, force=True)
fm.register(27, io.SPI1_SCLK, force=True)
esp32 = network.ESP32_SPI(cs=io.GPIOHS10, rst=io.GPIOHS11, rdy=io.GPIOHS12, spi=1)

while True:
    try:
        readings = ["A%d=%d" % (number, level) for number, level in enumerate(esp32.adc())]
        print(" ".join(readings))
    except ValueError:
        print("The ESP32 did not answer. If this lasts, take out the SD card and restart.")
    utime.sleep_ms(200)
