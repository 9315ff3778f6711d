"""An MLLP server on python-hl7. It prints the patient and control id of each accepted message."""

import asyncio
import sys

from hl7.ack import AckError
from hl7.mllp import start_hl7_server


async def serve_connection(reader, writer):
    while not reader.at_eof():
        message = await reader.readmessage()
        code = message["ZAK.F1"]
        await asyncio.sleep(0.001)
        if code == "AA":
            print(message["PID.F3"], message["MSH.F10"], flush=True)
        error = None if code == "AA" else AckError(text="no such ward")
        writer.writemessage(message.create_ack(code, error=error))
        await writer.drain()


async def main():
    host, port = sys.argv[1].split(":")
    async with await start_hl7_server(serve_connection, host, int(port)) as server:
        await server.serve_forever()


asyncio.run(main())
