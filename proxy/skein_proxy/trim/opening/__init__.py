"""Shortening the opening. `tools` has the stages, and `tool_use` says which tools they spare."""
