import asyncio
import json
import subprocess

import pytest

from tests.support.client import Client
from tests.support.doubles import Recorder, answering
from tests.support.servers import COMMAND, clean_environment


@pytest.fixture
async def piped(http, serve):
    """A proxy whose standard error is a pipe, of which only the first line is read."""
    backend = await serve(Recorder(answering(404)))
    command = [COMMAND, "--backend", backend.url, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=clean_environment()) as process:
        yield Client(http, json.loads(process.stderr.readline())["url"], process)
        process.kill()


async def test_a_log_that_nobody_reads_loses_lines_and_stops_nothing(piped):
    for _ in range(30):
        replies = await asyncio.gather(*(piped.get("/" + "a" * 150) for _ in range(50)))
        assert {reply.status for reply in replies} == {404}
    assert await piped.metric("lost_log_lines") > 0
    piped.process.terminate()
    assert await asyncio.to_thread(piped.process.wait, 20) == 0


async def test_a_pipe_that_is_read_gets_every_line_to_the_last(piped):
    await piped.get("/a")
    piped.process.terminate()
    events = [
        json.loads(line)["event"] for line in await asyncio.to_thread(list, piped.process.stderr)
    ]
    assert ("request" in events, events[-1].startswith("stopping")) == (True, True)
