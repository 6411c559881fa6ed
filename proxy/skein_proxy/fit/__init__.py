"""Deciding what to send: size a prompt as cheaply as possible, and trim it if it must be."""
