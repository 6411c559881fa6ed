"""Doing with the output of `agent-config` what a person would."""

import re


def sections(output):
    """Each place that the output names, with what goes there."""
    parts = re.split(r"^# Merge into ([^,\n]+).*\n", output, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))
