"""What people can see: log lines, metrics, the page and the other `/_proxy/` routes."""
