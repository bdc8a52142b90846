"""A TLS proxy between two ports on loopback: `python … PORT SERVICE_PORT CERTIFICATE KEY`."""

import asyncio
import ssl
import sys
from contextlib import closing, suppress


async def copy(reader, writer):
    with suppress(OSError), closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


async def main(port, service_port, certificate, key):
    async def forward(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", service_port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    server = await asyncio.start_server(forward, "127.0.0.1", port, ssl=context)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
