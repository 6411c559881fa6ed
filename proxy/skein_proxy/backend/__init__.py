"""Everything that knows or calls llama-server, llama-skein and llama-swap."""
