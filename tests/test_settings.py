import json
import os
import socket
import tomllib

import pytest

from skein_proxy.settings import BadSetting, Settings, load
from tests.support.client import run_command
from tests.support.servers import ROOT

EXAMPLE = ROOT / "config" / "skein-proxy.toml"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("SKEIN_PROXY_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def file(tmp_path):
    def write(content):
        (path := tmp_path / "proxy.toml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return str(path)

    return write


def test_the_example_has_every_setting_at_its_default():
    assert tomllib.loads(EXAMPLE.read_text()) == Settings().model_dump(exclude_none=True)


@pytest.mark.parametrize("typed", ["32768", '"32768"', '"32,768"', "32_768", '"32k"', '" 32 K"'])
def test_max_window_is_read_as_people_type_it(file, typed):
    assert load({}, file(f"max_window = {typed}")).max_window == 32768


@pytest.mark.parametrize("typed", ["0", "-1", "32", "32.768", "true", '"lots"', '"32,7"', "[1]"])
def test_a_bad_max_window_is_refused_with_the_cause(file, typed):
    with pytest.raises(BadSetting, match=r"'max_window' in .*: must be a whole number of tokens"):
        load({}, file(f"max_window = {typed}"))
    with pytest.raises(BadSetting, match="bad setting --max-window: must be"):
        load({"max_window": typed})


def test_a_flag_beats_a_variable_which_beats_the_file(file, monkeypatch):
    monkeypatch.setenv("SKEIN_PROXY_CONFIG", file('port = 1\nhost = "file"\nmax_reserve = 5'))
    monkeypatch.setenv("SKEIN_PROXY_PORT", "2")
    monkeypatch.setenv("SKEIN_PROXY_HOST", "variable")
    settings = load({"port": "3", "host": None})
    assert (settings.port, settings.host, settings.max_reserve) == (3, "variable", 5)


@pytest.mark.parametrize(
    "typed", ["box:81", "http://box:81/", "http://box:81/v1", "box:81/v1/", " HTTP://Box:81 "]
)
def test_the_backend_as_people_type_it(typed):
    assert load({"backend": typed}).backend == "http://box:81"


@pytest.mark.parametrize("typed", ["20001", ":20001", "20001/v1", 20001])
def test_a_bare_port_is_on_this_machine(typed):
    assert load({"backend": typed}).backend == "http://127.0.0.1:20001"


@pytest.mark.parametrize(
    "typed", ["a.test,B.test", "a.test, b.test:8090", '["a.test", "https://b.test/v1"]']
)
def test_allowed_hosts_as_people_type_them(typed, monkeypatch):
    monkeypatch.setenv("SKEIN_PROXY_ALLOWED_HOSTS", typed)
    assert load({}).allowed_hosts == ["a.test", "b.test"]


def test_a_file_of_the_first_release_opens_whole(file):
    values = {
        "backend": "http://box:81",
        "host": "0.0.0.0",
        "port": 9,
        "max_reserve": 100,
        "usage": "backend",
        "shrink_backend_ctx": True,
        "max_body_mib": 2,
        "idle_seconds": 5,
        "lookup_seconds": 1.5,
        "shutdown_seconds": 0,
        "log_level": "error",
        "log_format": "json",
    }
    settings = load({}, file("\n".join(f"{key} = {json.dumps(v)}" for key, v in values.items())))
    assert settings.model_dump().items() >= values.items()


def test_a_file_as_windows_saves_it(file):
    saved = EXAMPLE.read_text().replace("8090", "9000").replace("\n", "\r\n").encode("utf-8-sig")
    assert load({}, file(saved)) == Settings(port=9000)


def test_variables_as_people_and_kubernetes_set_them(monkeypatch):
    given = {
        "LOG_LEVEL": "DEBUG",
        "SHRINK_BACKEND_CTX": "yes\r",
        "HOST": "",
        "PORT": "tcp://127.0.0.1:8090",
    }
    for name, value in (
        given | {"SERVICE_HOST": "127.0.0.1", "PORT_8090_TCP_PORT": "8090"}
    ).items():
        monkeypatch.setenv(f"SKEIN_PROXY_{name}", value)
    assert load({}) == Settings(log_level="debug", shrink_backend_ctx=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot = 1", "unknown setting 'prot' in .*; did you mean port"),
        ("window = 8192", "unknown setting 'window'"),
        ("[proxy]\nport = 1", "unknown setting 'proxy'"),
        ("port = 70000", "bad setting 'port' in"),
        ("reserve_share = 0.6", "less than or equal to 0.5"),
        ("allowed_hosts = [1]", "must be a list of host names"),
        ('backend = "a..b:80"', "must be an address"),
        ('backend = "99999"', "must be an address"),
        ("port = true", "must be a number"),
        ("idle_seconds = nan", "bad setting 'idle_seconds'"),
        ('backend = "ftp://box"', "must be an address"),
        ('backend = "box:port"', "must be an address"),
        ('backend = "http://me:pw@box"', "must not hold credentials"),
        ("\nbackend = box", "not valid TOML.*line 2"),
        ("port = 1".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named(file, content, message):
    with pytest.raises(BadSetting, match=message):
        load({}, file(content))


@pytest.mark.parametrize(
    ("flags", "variables", "named"),
    [
        (["--port", "x"], {}, "--port"),
        (["--host", "a..b"], {}, "--host: must be a host name"),
        (["--host", "x" * 70], {}, "--host: must be a host name"),
        (["--host", "localhost:8090"], {}, "no scheme or port"),
        (["--config", "absent.toml"], {}, "absent.toml"),
        (
            [],
            {"SKEIN_PROXY_BAKEND": "box"},
            "SKEIN_PROXY_BAKEND; did you mean SKEIN_PROXY_BACKEND?",
        ),
        (["--port", "0", "--bakend", "box"], {}, "unknown flag '--bakend'"),
        ([], {"SKEIN_PROXY_USAGE": "some"}, "SKEIN_PROXY_USAGE"),
    ],
)
async def test_start_up_stops_with_one_line(flags, variables, named):
    code, _, err = await run_command(*flags, **variables)
    assert (code, err.count("\n"), named in err) == (2, 1, True)


async def test_a_port_in_use_is_one_line_too():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, _, err = await run_command("--port", taken.getsockname()[1])
    assert (code, err.count("\n"), "cannot listen" in err) == (1, 1, True)
