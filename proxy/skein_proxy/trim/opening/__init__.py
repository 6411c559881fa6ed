"""Shortening the opening: the tools, and the agent's lists of skills and sub-agents.

`tools` has the stages, and `tool_use` says which tools are in use. `lists` shortens the agent's
notes, and `descriptions` cuts one description short.
"""
