"""The client's side: relaying, streams, the retry loop and error responses."""
