"""For programs that call home by default."""

# Put this in front of a command to run it with no network but its own loopback. Needs Linux and iproute2.
LOOPBACK_ONLY = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]
