"""An asyncio feed handler. It needs `pip install websockets`, and plays the venue itself.

The venue numbers its messages and repeats some after a reconnect. With `name=` and `sequence=`, each is
stored once, even if this handler is killed and started again.
"""

import asyncio
import json

import websockets

import tick
from tickplant.testing import temporary_stack

tables = {"trade": tick.schema(time="timestamp", sym="symbol", price="float64", size="float64")}


async def venue(connection):
    after = json.loads(await connection.recv())["after"]
    for number in range(max(0, after - 2), min(after + 40, 100)):  # then it drops the connection
        message = {
            "id": number,
            "ms": 1_767_614_400_000 + number,
            "s": "BTC-USD",
            "p": "97000.5",
            "q": "0.25",
        }
        await connection.send(json.dumps(message))


async def handle(url, address, last):
    async with tick.AsyncPublisher(address, name="venue") as feed:
        while feed.sequence != last:
            async with websockets.connect(url, proxy=None) as connection:
                await connection.send(json.dumps({"after": feed.sequence or 0}))
                async for text in connection:
                    trade = json.loads(text)
                    row = (trade["ms"] * 1_000_000, trade["s"], float(trade["p"]), float(trade["q"]))
                    await feed.publish("trade", row, sequence=trade["id"])


async def main(address):
    async with websockets.serve(venue, "127.0.0.1", 0) as server:
        await handle(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", address, last=99)


with temporary_stack(tables) as stack, stack.connect() as client:
    asyncio.run(main(stack.address))
    stack.drain()
    print(len(client.select("trade")), "trades stored")
