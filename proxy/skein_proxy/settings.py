"""Settings. A flag beats the environment, which beats the TOML file."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from ipaddress import IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict
from yarl import URL

from skein_proxy.backends import DEFAULT_URLS

ENV_PREFIX = "SKEIN_PROXY_"
CONFIG_VARIABLE = ENV_PREFIX + "CONFIG"
_LEAST_WINDOW = 256  # tokens. A smaller number was meant in thousands.

# What Kubernetes and Docker links put in the environment for a service named skein-proxy.
_SERVICE_LINK = re.compile(ENV_PREFIX + r"(SERVICE_\w+|PORT_\d+_\w+|PORT=(tcp|udp)://.*)")


class BadSetting(Exception):
    """Its message is one line that names the setting and where it came from."""


def base_url(text: str) -> str:
    """A server's root, from an address with or without a scheme, a trailing slash or `/v1`."""
    text = re.sub(r"^:?(?=[0-9]+(/|$))", "127.0.0.1:", text.strip())  # a bare port
    try:
        url = URL(text if "://" in text else f"http://{text}")
        _host(url.raw_host or "")
    except ValueError:
        url = URL()
    if url.user or url.password:
        raise ValueError("must not hold credentials; clients send their own")
    if (
        url.scheme not in ("http", "https")
        or not url.host
        or " " in text
        or url.query_string
        or url.fragment
    ):
        raise ValueError("must be an address such as http://127.0.0.1:8080")
    return str(url).rstrip("/").removesuffix("/v1")


def _host(text: str) -> str:
    """A name or an address. An IPv6 one may be typed in the brackets that it has in a URL."""
    host = text.removeprefix("[").removesuffix("]")
    try:
        if ":" in host:
            return str(IPv6Address(host))
        if re.fullmatch(rb"[\w.-]+", host.encode("idna")):
            return host
    except ValueError:
        pass
    raise ValueError("must be a host name or an IP address, with no scheme or port")


def _host_names(value: object) -> object:
    """A list, or names with commas between them. Each may be typed as a URL, or with a port."""
    names = re.findall(r"""[^\s,"']+""", value.strip("[]")) if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise ValueError('must be a list of host names, such as ["proxy.example"]')
    return [name if name == "*" else _host_in(name) for name in names]


def _host_in(address: str) -> str:
    return (URL(base_url(address)).raw_host or "").removesuffix(".")


def _port_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _folded(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _slimming(value: object) -> object:
    try:
        return "always" if _folded(value) == "always" else TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError('must be true, false or "always"') from None


def _window(value: object) -> int | None:
    """Read a size as people type one: 32768, 32,768 or 32k, which is 32 times 1,024."""
    if value is None:
        return None
    typed = re.fullmatch(r"([0-9]{1,9}|[0-9]{1,3}(?:[,_][0-9]{3}){1,2}) ?(k?)", str(value).lower())
    tokens = int(typed[1].replace(",", "")) * (1024 if typed[2] else 1) if typed else 0
    if tokens < _LEAST_WINDOW:
        raise ValueError(
            f"must be a whole number of tokens from {_LEAST_WINDOW} up, such as 32768 or 32k; "
            "for no limit, leave it out"
        )
    return tokens


_Folded = BeforeValidator(_folded)
_Number = BeforeValidator(_not_boolean)


class Settings(BaseSettings):
    """No setting pins a window, since that would go stale. `max_window` is only an upper limit."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX,
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )

    backend: Annotated[str, BeforeValidator(_port_as_text), AfterValidator(base_url)] = (
        DEFAULT_URLS[0]
    )
    host: Annotated[str, AfterValidator(_host)] = "127.0.0.1"
    port: Annotated[int, _Number] = Field(8090, ge=0, le=65535)
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_host_names)] = []
    reserve_share: Annotated[float, _Number] = Field(0.125, gt=0, le=0.5)
    max_reserve: Annotated[int, _Number] = Field(8192, ge=1)
    max_window: Annotated[int | None, BeforeValidator(_window)] = None
    pool: Annotated[Literal["auto", "shared", "separate"], _Folded] = "auto"
    usage: Annotated[Literal["untrimmed", "backend"], _Folded] = "untrimmed"
    slim_tools: Annotated[bool | Literal["always"], BeforeValidator(_slimming)] = True
    mend_roles: bool = True
    shrink_backend_ctx: bool = False
    inspect: bool = False
    max_body_mib: Annotated[int, _Number] = Field(64, ge=1)
    idle_seconds: Annotated[float, _Number] = Field(30, gt=0)
    keep_alive_seconds: Annotated[float, _Number] = Field(30, gt=0)
    lookup_seconds: Annotated[float, _Number] = Field(3, gt=0)
    shutdown_seconds: Annotated[float, _Number] = Field(25, ge=0)
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _Folded] = "info"
    log_format: Annotated[Literal["auto", "text", "json"], _Folded] = "auto"

    @classmethod
    def settings_customise_sources(
        cls, settings_cls: type[BaseSettings], *args: Any, **sources: Any
    ) -> Any:
        return (sources["init_settings"],)  # `load` merges the sources, so that it can name them


def load(flags: Mapping[str, object], config: str | None = None) -> Settings:
    config = config or os.environ.get(CONFIG_VARIABLE)
    given: dict[str, tuple[object, str]] = {}  # setting -> its value, and how the user spelled it
    if config:
        given |= {key: (value, f"{key!r} in {config}") for key, value in _read_file(config).items()}
    given |= {key: (value, ENV_PREFIX + key.upper()) for key, value in _read_environment().items()}
    given |= {key: (value, flag_of(key)) for key, value in flags.items() if value is not None}
    for key, (_, spelled) in given.items():
        if key not in Settings.model_fields:
            close = difflib.get_close_matches(key.lower(), Settings.model_fields, n=1)
            if spelled.startswith(ENV_PREFIX):
                close = [ENV_PREFIX + name.upper() for name in close]
            raise BadSetting(
                f"unknown setting {spelled}" + (f"; did you mean {close[0]}?" if close else "")
            )
    values: dict[str, Any] = {
        key: v.strip() if isinstance(v, str) else v for key, (v, _) in given.items()
    }
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        raise BadSetting(f"bad setting {given[str(problem['loc'][0])][1]}: {cause}") from None


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def _read_file(path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadSetting(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSetting(f"cannot read {path}: it is not UTF-8; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadSetting(f"cannot read {path}: it is not valid TOML: {error}") from None


def _read_environment() -> dict[str, Any]:
    values = EnvSettingsSource(Settings)()
    for name, value in os.environ.items():
        if name.startswith(ENV_PREFIX) and value and name != CONFIG_VARIABLE:
            key = name.removeprefix(ENV_PREFIX).lower()
            if _SERVICE_LINK.fullmatch(name) or _SERVICE_LINK.fullmatch(f"{name}={value}"):
                values.pop(key, None)
            else:
                values.setdefault(key, value)  # so that a misspelt name is refused, not ignored
    return values
