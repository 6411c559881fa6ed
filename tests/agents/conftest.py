import pytest

from tests.agents import install


@pytest.fixture(scope="session")
def real_agents(request):
    if not request.config.getoption("--agents"):
        pytest.skip("real agents run on request: scripts/test --agents tests/agents")
    request.getfixturevalue("has_llama")
    install.install()
