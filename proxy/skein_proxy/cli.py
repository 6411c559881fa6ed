"""The command line. Each command's module is imported when it is used, so serving starts fast."""

import argparse
import contextlib
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from skein_proxy import __version__, app
from skein_proxy.commands import CommandFailed, tell
from skein_proxy.commands.agents import AGENTS, NAMES
from skein_proxy.commands.agents.base import KEY_VARIABLE
from skein_proxy.settings import BadSetting, Settings, flag_of, load
from skein_proxy.system import process

_SETTING_FLAGS = ("backend", "host", "port", "inspect", "max_window")


def main(argv: Sequence[str] | None = None) -> int:
    process.prepare_output()
    arguments = parse(argv)
    try:
        return _dispatch(arguments)
    except (BadSetting, CommandFailed) as error:
        tell(str(error))
        return 2 if isinstance(error, BadSetting) else 1
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    model = given.get("model")
    key = (given.get("api_key") or os.environ.get(KEY_VARIABLE, "")).strip() or None
    match arguments.command:
        case "run":
            from skein_proxy.commands import run

            settings = settings_from(arguments)
            again = ("config", "port", "max_window")
            flags = [f"{flag_of(name)}={given[name]}" for name in again if name in given]
            flags += ["--inspect"] if "inspect" in given else []
            agent = NAMES[arguments.agent]
            order = run.Order(agent, arguments.for_agent, model, key, "port" in given, flags)
            with _listening(settings):
                return process.run_at_terminal(run.run(settings, order))
        case "check":
            from skein_proxy.commands import check

            process.run(check.run(settings_from(arguments), model, key))
        case "agent-config":
            from skein_proxy.commands import agent_config

            address = given.get("proxy", _default_address())
            process.run_at_terminal(
                agent_config.run(NAMES.get(arguments.agent), address, model, key)
            )
        case _:
            settings = settings_from(arguments)
            process.prepare_to_serve()
            # A large trim runs in a thread, and streams need their turn.
            sys.setswitchinterval(0.001)
            gc.freeze()  # the modules are here to stay, so collections need not walk them
            with _listening(settings):
                process.run(app.serve(settings))
    return 0


def settings_from(arguments: argparse.Namespace) -> Settings:
    given = vars(arguments)
    return load({name: given.get(name) for name in _SETTING_FLAGS}, given.get("config"))


@contextlib.contextmanager
def _listening(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename:
            raise CommandFailed(f"cannot use {error.filename}: {error.strerror}") from None
        raise CommandFailed(
            f"cannot listen on host {settings.host!r}, port {settings.port}: {error.strerror}"
        ) from None


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words else len(words)
    ours, for_agent = words[:end], words[end + 1 :]

    top, serving = _parsers()
    # Left to argparse, an unknown flag's value would be taken for the command, and blamed.
    rest = serving.parse_known_args(ours)[1]
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help"):
        top.error(f"unknown flag {rest[0].partition('=')[0]!r}")
    arguments, unknown = top.parse_known_args(ours)

    if arguments.command != "run":
        unknown += for_agent
    if unknown:
        hint = "; the agent's own arguments go after --" if arguments.command == "run" else ""
        top.error(f"unknown argument {unknown[0].partition('=')[0]!r}{hint}")
    if arguments.command == "run" and "host" in arguments:
        top.error("run listens on loopback alone, and takes no --host")
    arguments.for_agent = for_agent
    return arguments


class _Parser(argparse.ArgumentParser):
    """A flag that is not given leaves no default, so it may stand before or after the command."""

    def __init__(self, **options: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"skein-proxy: {message}; see --help\n")


def _parsers() -> tuple[_Parser, _Parser]:
    """The whole command line's, and that of the flags for serving."""
    seen: dict[str, object] = {}  # kept here, as a command parses into a namespace of its own

    class Once(argparse.Action):
        def __call__(self, parser: Any, namespace: Any, value: object, flag: Any = None) -> None:
            if seen.setdefault(self.dest, value) != value:
                parser.error(f"{self.option_strings[0]} is given twice, with different values")
            setattr(namespace, self.dest, value)

    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    backend = _Parser(add_help=False)
    backend.add_argument(
        "--backend",
        action=Once,
        metavar="URL",
        help="the server to forward to (default: port 8080 on this machine, or else 9931; "
        "run and check also try 11434, 1234 and 8000)",
    )
    backend.add_argument("--config", action=Once, metavar="FILE", help="a TOML file of settings")
    backend.add_argument(
        "--max-window",
        action=Once,
        metavar="TOKENS",
        help="use no more of the context window than this; for a server that has no limit",
    )
    inspect = _Parser(add_help=False)
    inspect.add_argument(
        "--inspect",
        action="store_true",
        help="show prompts' text on the page, and let it be searched",
    )
    model = _Parser(add_help=False)
    model.add_argument(
        "--model", action=Once, metavar="ID", help="which to use, if the backend has several"
    )
    model.add_argument(
        "--api-key",
        action=Once,
        metavar="KEY",
        help=f"the backend's key, if it has one (default: ${KEY_VARIABLE})",
    )
    serving = _Parser(prog="skein-proxy", parents=[backend, inspect], add_help=False)
    serving.add_argument(
        "--host", action=Once, help=f"the address to listen on (default {defaults['host']})"
    )
    serving.add_argument(
        "--port", action=Once, help=f"the port to listen on (default {defaults['port']})"
    )
    serving.add_argument("--version", action="version", version=f"%(prog)s {__version__}")

    top = _Parser(
        prog="skein-proxy",
        parents=[serving],
        description="Keeps agents alive when the context window fills. With no command, it serves.",
        epilog="A flag beats a SKEIN_PROXY_* variable, which beats the file.",
    )
    top.set_defaults(command=None)
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    agents = ", ".join(AGENTS)

    run = commands.add_parser(
        "run",
        parents=[backend, model, inspect],
        help="start an agent, with a proxy of its own",
        usage="%(prog)s [options] AGENT [-- the agent's own arguments]",
        description="Starts an agent, with a proxy of its own. It changes none of your files.",
    )
    run.add_argument("agent", choices=NAMES, metavar="AGENT", help=agents)
    run.add_argument("--port", action=Once, help="the proxy's port (default: 8091, if it is free)")

    commands.add_parser(
        "check", parents=[backend, model], help="test a live backend against the proxy's contract"
    )

    config = commands.add_parser(
        "agent-config", parents=[model], help="print an agent's settings for a running proxy"
    )
    config.add_argument(
        "agent",
        nargs="?",
        default=None,
        choices=NAMES,
        metavar="AGENT",
        help=f"{agents}; without one, the base URLs",
    )
    config.add_argument(
        "--proxy",
        action=Once,
        metavar="URL",
        help=f"a running proxy (default {_default_address()})",
    )
    return top, serving


def _default_address() -> str:
    fields = Settings.model_fields
    return f"http://{fields['host'].default}:{fields['port'].default}"
