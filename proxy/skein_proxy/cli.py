"""The command line."""

import argparse
import sys
from collections.abc import Sequence

import uvloop

from skein_proxy import __version__, app, process
from skein_proxy.commands import CommandFailed, agent_config, check
from skein_proxy.logs import make_logger
from skein_proxy.settings import BadSetting, Settings, load


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    try:
        match arguments.command:
            case "check":
                uvloop.run(check.run(settings_from(arguments), arguments.model, arguments.api_key))
            case "agent-config":
                uvloop.run(
                    agent_config.run(
                        arguments.agent, arguments.proxy, arguments.model, arguments.api_key
                    )
                )
            case _:
                _serve(settings_from(arguments))
    except (BadSetting, CommandFailed) as error:
        print(f"skein-proxy: {error}", file=sys.stderr)
        return 2 if isinstance(error, BadSetting) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def settings_from(arguments: argparse.Namespace) -> Settings:
    given = vars(arguments)
    return load(
        {name: given.get(name) for name in ("backend", "host", "port")}, given.get("config")
    )


def _serve(settings: Settings) -> None:
    process.prepare()
    try:
        uvloop.run(app.serve(settings, make_logger(settings)))
    except OSError as error:
        raise CommandFailed(
            f"cannot listen on host {settings.host!r}, port {settings.port}: {error.strerror}"
        ) from None


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    defaults = {name: field.default for name, field in Settings.model_fields.items()}
    # Suppressed defaults let these come before or after `check`.
    backend = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    backend.add_argument(
        "--backend", metavar="URL", help=f"the server to forward to (default {defaults['backend']})"
    )
    backend.add_argument("--config", metavar="FILE", help="a TOML file of settings")
    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("--model", metavar="ID", help="needed if the backend has several")
    model.add_argument("--api-key", metavar="KEY", help="the backend's key, if it has one")
    serving = argparse.ArgumentParser(prog="skein-proxy", parents=[backend], add_help=False)
    serving.add_argument("--host", help=f"the address to listen on (default {defaults['host']})")
    serving.add_argument("--port", help=f"the port to listen on (default {defaults['port']})")
    serving.add_argument("--version", action="version", version=f"%(prog)s {__version__}")

    top = argparse.ArgumentParser(
        prog="skein-proxy",
        parents=[serving],
        description="Keeps agents alive when the context window fills. With no command, it serves.",
        epilog="A flag beats a SKEIN_PROXY_* variable, which beats the file.",
    )
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    commands.add_parser(
        "check", parents=[backend, model], help="test a live backend against the proxy's contract"
    )
    config = commands.add_parser(
        "agent-config", parents=[model], help="print an agent's settings for the live window"
    )
    config.add_argument("agent", choices=agent_config.AGENTS)
    config.add_argument(
        "--proxy",
        metavar="URL",
        default=f"http://{defaults['host']}:{defaults['port']}",
        help="a running proxy (default %(default)s)",
    )
    # Left to argparse, an unknown flag's value would be taken for the command, and blamed.
    rest = serving.parse_known_args(argv)[1]
    if rest and rest[0].startswith("-") and rest[0] not in ("-h", "--help"):
        top.exit(2, f"skein-proxy: unknown flag {rest[0].partition('=')[0]!r}; see --help\n")
    return top.parse_args(argv)
