"""A backend with no server behind it, for tests of what is built on the protocol."""

import re

from skein_proxy.backends.caller import CallFailed
from skein_proxy.backends.catalog import Catalog
from skein_proxy.backends.model import Rules
from skein_proxy.backends.protocol import Backend, Target


class CannedClient:
    """Answers each path with a given body, and all others with 404."""

    def __init__(self, bodies=()):
        self.bodies = dict(bodies)

    async def call(self, method, path, credentials, body=None):
        return (200, self.bodies[path]) if path in self.bodies else (404, b"")


class Quiet:
    def looked_up(self, model):
        pass

    def ran_short(self, model):
        pass

    def limits_changed(self, model, before):
        pass


class Fake(Backend):
    """Its tokens are words. Tests set its attributes, and read `calls`."""

    name = "fake"
    how_to_enlarge = "Give it more"
    refusal_type = "too_long"
    is_exact = can_render = True

    def __init__(self):
        self.window = 1000
        self.max_safe_ctx = None
        self.counting_fails_with = None  # a status
        self.calls = []

    @classmethod
    async def recognises(cls, listing, ask):
        return True

    async def find(self, name, listing, ask):
        self.calls.append("find")
        return Target(name, running=True, window=self.window)

    async def read_guard(self, target, ask):
        return self.max_safe_ctx

    def tokenizer(self, target, name, ask):
        return self

    async def render(self, chat):
        self._called("render")
        return render(chat["messages"])

    async def count(self, texts, starts_prompt=False):
        self._called("count")
        return [words(text) for text in texts]

    def _called(self, name):
        self.calls.append(name)
        if self.counting_fails_with:
            raise CallFailed("it failed", self.counting_fails_with)


def words(text):
    return len(re.findall(r"\S+", text))


def render(messages):
    return "".join(f"<{m['role']}>\n{m.get('content') or ''}\n</>\n" for m in messages)


def catalog_of(client=None, kinds=(Fake,)):
    rules = Rules(0.125, max_reserve=8192, idle_seconds=30, lookup_seconds=3, pool="auto")
    return Catalog(client or CannedClient(), rules, Quiet(), kinds)
