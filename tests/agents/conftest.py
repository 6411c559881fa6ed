import pytest

from scripts.llama import cache_lock
from tests.agents import install
from tests.support.templates import template


@pytest.fixture(scope="session")
def real_agents(request):
    if not request.config.getoption("--agents"):
        pytest.skip("real agents run on request: scripts/test --agents tests/agents")
    request.getfixturevalue("has_llama")
    with cache_lock():
        install.install()
    template("qwen-3.5")  # a trial has no network to fetch them with
