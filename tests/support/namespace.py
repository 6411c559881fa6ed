"""For programs that call home by default."""

# Goes in front of a command, to run it with no network but its own loopback. Needs Linux and `ip`.
LOOPBACK_ONLY = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]
