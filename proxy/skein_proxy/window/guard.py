"""The arithmetic of a guard. The backend that has one gives the numbers."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Guard:
    """A check that a front end makes before it forwards a request: bytes stand in for tokens."""

    owner: str  # the server, for error messages
    apis: tuple[str, ...]  # the names of the APIs that it checks
    bytes_per_token: int
    bytes_per_message: int

    def message_bytes(self, role: str, content_bytes: int) -> int:
        """Return the bytes that a message adds, given the length of its content as raw JSON."""
        return content_bytes + len(role.encode()) + self.bytes_per_message

    def allows(self, max_safe_ctx: int) -> int:
        """Return the most bytes that pass. The guard rounds down when it makes tokens of them."""
        return (max_safe_ctx + 1) * self.bytes_per_token - 1

    def as_tokens(self, guard_bytes: int) -> int:
        return guard_bytes // self.bytes_per_token
