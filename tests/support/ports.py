"""A port for a server that binds it only some seconds later."""

import random
import socket
from contextlib import suppress


def free_port():
    """Choose below 32768, where no outgoing connection is given the port in the meantime."""
    for port in random.SystemRandom().sample(range(20_000, 32_768), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")
