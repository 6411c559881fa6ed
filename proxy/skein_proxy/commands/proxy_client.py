"""Asking a running proxy about its models, over HTTP."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from skein_proxy.commands import CommandFailed, bearer, shown, terminal
from skein_proxy.commands.agents.base import Json, ModelFacts

WAKE_PATH = "/v1/chat/completions"

Listed = dict[str, Json]  # the entries of the backend's list of models, by name

_QUESTION = aiohttp.ClientTimeout(total=20)
_LOADING = aiohttp.ClientTimeout(total=None)  # a large model takes minutes


def wake_request(name: str) -> Json:
    return {"model": name, "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}


async def choose(listed: list[str]) -> str:
    """For a user who named no model: the only one, or the one that they pick at the terminal."""
    if not listed:
        raise CommandFailed("the backend lists no models. Add one, or name it with --model.")
    if len(listed) > 1:
        if terminal.is_attended():
            return await terminal.pick("model", listed)
        names = ", ".join(map(shown, listed))
        raise CommandFailed(f"name a model with --model. The backend lists: {names}")
    return listed[0]


class ProxyClient:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url

    async def backend_url(self) -> str:
        """This also proves that a proxy is what answers."""
        match await self._call("GET", "/_proxy/health"):
            case 200, {"backend": {"url": str(url)}}:
                return url
        raise CommandFailed(f"{self._url} is not skein-proxy. Give its address with --proxy.")

    async def listed(self) -> Listed:
        """The backend's models. Asking makes the proxy look up their windows."""
        status, answer = await self._call("GET", "/v1/models")
        match status, answer:
            case 200, {"data": list(entries)}:
                models = [each for each in entries if isinstance(each, dict) and "id" in each]
                return {str(model["id"]): model for model in models}
            case 200, {"data": None}:
                return {}
            case 200 | 404 | 405, _:
                raise CommandFailed(
                    f"what answers at {await self.backend_url()} is no model server: it has no "
                    "/v1/models. Give the right address with --backend."
                )
        raise await self._failure("gave no list of models", status, answer)

    async def model(self, name: str, listed: Listed) -> ModelFacts:
        """What the proxy knows of it. A server with one model answers to any name."""
        if not name.isprintable():
            raise CommandFailed(f"the model's name holds a control character: {shown(name)}")
        _, answer = await self._call("GET", "/_proxy/windows")
        rows = {row["model"]: row for row in answer.get("models", [])}
        meant = [each for each in listed if name in _aliases(listed[each]) or len(listed) == 1]
        row = next((rows[each] for each in (name, *meant) if each in rows), None)
        server = answer.get("backend", {}).get("kind")
        if row is None:
            return ModelFacts(name, server=server)
        return ModelFacts(
            name,
            row["window"],
            row["ceiling"],
            bool(row["verified"]),
            row.get("vision"),
            server,
            bool(row.get("max_window")),
            bool(row.get("unprotected")),
        )

    async def wake(self, name: str) -> None:
        """Have the backend load the model, and the proxy then read its window."""
        status, answer = await self._call("POST", WAKE_PATH, wake_request(name), _LOADING)
        if status != 200:
            raise await self._failure(f"could not start {name}", status, answer)
        await self._call("POST", "/_proxy/refresh")

    async def _failure(self, what: str, status: int, answer: Json) -> CommandFailed:
        backend = f"the backend at {await self.backend_url()}"
        if status in (401, 403):
            return CommandFailed(f"{backend} refuses access. Give its key with --api-key.")
        match answer.get("error"):
            case {"code": "backend_unreachable"}:
                return CommandFailed(
                    f"no answer from {backend}. Start it, or give its address with --backend."
                )
            case {"message": str(cause)} | str(cause):
                return CommandFailed(f"{backend} {what}: {shown(cause[:300])} (status {status})")
        return CommandFailed(f"{backend} {what} (status {status})")

    async def _call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        patience: aiohttp.ClientTimeout = _QUESTION,
    ) -> tuple[int, Json]:
        """The status, and the answer if that is a JSON object."""
        url = self._url + path
        try:
            async with self._session.request(method, url, json=body, timeout=patience) as reply:
                text = await reply.read()
        except TimeoutError:
            raise CommandFailed(
                f"no answer to {method} {path} in {patience.total:.0f} s. Is the backend stuck?"
            ) from None
        except aiohttp.ClientError:
            raise CommandFailed(
                f"no answer from {self._url}. Start skein-proxy, or give --proxy."
            ) from None
        try:
            answer: Any = json.loads(text)
        except ValueError:
            answer = None
        return reply.status, answer if isinstance(answer, dict) else {}


def _aliases(entry: Json) -> list[object]:
    """Servers put them at different depths of a model's entry."""
    found: list[object] = []
    for field, value in entry.items():
        if isinstance(value, dict):
            found += _aliases(value)
        elif field == "aliases" and isinstance(value, list):
            found += value
    return found


@asynccontextmanager
async def connected(url: str, api_key: str | None) -> AsyncIterator[ProxyClient]:
    async with aiohttp.ClientSession(headers=bearer(api_key)) as session:
        yield ProxyClient(session, url)
