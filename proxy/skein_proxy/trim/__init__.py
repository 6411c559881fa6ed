"""The trimmer: mask, drop, shorten. It has no I/O and knows no API."""
