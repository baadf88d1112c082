"""Reads wifi.txt, on the board and on the PC. No error shows anything that the file holds, as it may be a password."""

WIFI_KEYS = {  # each spelling, with only its letters
    "name": "name",
    "ssid": "name",
    "wifiname": "name",
    "password": "password",
    "wifipassword": "password",
    "mqttuser": "mqtt_user",
    "mqttusername": "mqtt_user",
    "mqttpassword": "mqtt_password",
}
WIFI_LONGEST = {"name": 32, "password": 64, "mqtt_user": 500, "mqtt_password": 500}  # in bytes
SHORTEST_PASSWORD = 8
QUOTE_PAIRS = ('""', "''", "\u201c\u201d", "\u2018\u2019")


def parse_wifi(text: str) -> "dict[str, str]":
    """The values of `key=value` or `key: value` lines. Raises ValueError at any other line that is no comment."""
    if text[:1] == "\ufeff":
        text = text[1:]
    settings = {}
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if not line or line[0] == "#":
            continue
        spelling, separator, _ = line.replace(":", "=").partition("=")
        key = WIFI_KEYS.get("".join([letter for letter in spelling.lower() if letter.isalpha()]))
        if not key or not separator:
            raise ValueError("line %d must start with name=, password=, mqtt_user= or mqtt_password=" % number)
        if key in settings:
            raise ValueError("line %d gives a second %s" % (number, key))
        settings[key] = unquoted(line[len(spelling) + 1 :])
    return settings


def unquoted(value: str) -> str:
    """Without the spaces around it, and then without one pair of quotes."""
    value = value.strip()
    return value[1:-1] if len(value) > 1 and value[0] + value[-1] in QUOTE_PAIRS else value


def check_wifi(settings: "dict[str, str]") -> None:
    """Raise ValueError if the ESP32 or a broker could not take these."""
    if not settings.get("name"):
        raise ValueError("the network's name is missing")
    for key, value in settings.items():
        if len(value.encode()) > WIFI_LONGEST[key]:
            raise ValueError("the %s is longer than %d bytes" % (key, WIFI_LONGEST[key]))
    if 0 < len(settings.get("password", "").encode()) < SHORTEST_PASSWORD:
        raise ValueError("a Wi-Fi password has at least 8 characters, and an open network has none")
    if settings.get("mqtt_password") and not settings.get("mqtt_user"):
        raise ValueError("an mqtt_password needs an mqtt_user")
