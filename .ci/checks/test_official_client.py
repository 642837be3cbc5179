"""The official Python MCP client drives real U-Boot, on both transports and in both eras of the protocol."""

import asyncio
import zlib

import httpx2
import pytest
from harness import Broker, u_boot
from mcp.client.streamable_http import streamable_http_client

from mcp import Client, StdioServerParameters


async def session(broker, board, transport, mode, revision):
    async with httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {broker.token}"}, timeout=90, trust_env=False
    ) as http:
        servers = {
            "stdio": lambda: StdioServerParameters(command=broker.argv[0], args=[*broker.argv[1:], "mcp"]),
            "http": lambda: streamable_http_client(f"{broker.url}/mcp", http_client=http),
        }
        async with Client(servers[transport](), mode=mode) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                assert not result.is_error, result
                return result.structured_content["data"]

            assert client.protocol_version == revision
            assert "serial_expect" in [tool.name for tool in (await client.list_tools()).tools]
            start = (await call("serial_connect", port="dut"))["cursor"]
            board.power_on()
            stopped = await call(
                "serial_expect", pattern="stop autoboot", respond=" ", after_seq=start, timeout_ms=60000
            )
            await call("serial_expect", pattern="^=> ", after_seq=stopped["cursor"])
            await call("serial_send", text="mw.b 40200000 5a 1000", line_ending="cr", expect="^=> ")
            crc = await call("serial_send", text="crc32 40200000 1000", line_ending="cr", expect="==> ([0-9a-f]{8})")
            assert int(crc["groups"][0], 16) == zlib.crc32(b"\x5a" * 0x1000)
            refused = await client.call_tool("serial_send", {"txt": "x"})
            assert refused.is_error and refused.structured_content["error"]["code"] == "invalid_param"


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_autoboot_is_stopped_and_crc32_is_right(lab, transport, mode, revision):
    board = u_boot(lab)
    broker = Broker(lab, board.entry())
    broker.await_connected()
    asyncio.run(session(broker, board, transport, mode, revision))
    broker.stop_and_verify()
    assert b"Hit any key to stop autoboot" in broker.run("audit", "export", "dut", "--format", "raw").stdout
