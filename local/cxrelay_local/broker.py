"""The embedded MQTT broker, on a free loopback port."""

import asyncio
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker

from cxrelay.settings.schema import BrokerSettings

HOST = "127.0.0.1"
CONFIG = {
    # We open the port ourselves, as amqtt cannot say which free one it was given.
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


@contextmanager
def embedded_broker() -> Iterator[BrokerSettings]:
    stop = Event()
    with socket.create_server((HOST, 0)) as listener, ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, _serve(listener, stop))
        try:
            yield BrokerSettings(host=HOST, port=listener.getsockname()[1])
        finally:
            stop.set()
        serving.result()


async def _serve(listener: socket.socket, stop: Event) -> None:
    broker = Broker(CONFIG)

    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await broker.external_connected(
            StreamReaderAdapter(reader), StreamWriterAdapter(writer), "default"
        )

    await broker.start()
    server = await asyncio.start_server(connected, sock=listener)
    await asyncio.to_thread(stop.wait)
    server.close()
    await broker.shutdown()
