# llama.cpp's server with a small model, and the proxy beside it. Only the proxy is published.
services:
  llama:
    image: ghcr.io/ggml-org/llama.cpp:server
    environment:
      LLAMA_ARG_HOST: 0.0.0.0
      LLAMA_ARG_PORT: "8080"
      LLAMA_ARG_CTX_SIZE: "16384"
      LLAMA_ARG_N_PARALLEL: "1"
      LLAMA_ARG_HF_REPO: ggml-org/Qwen3-0.6B-GGUF:Q8_0
      LLAMA_CACHE: /models
    volumes:
      - models:/models
    restart: unless-stopped

  proxy:
    build: .
    environment:
      SKEIN_PROXY_BACKEND: http://llama:8080
    ports:
      - 127.0.0.1:8090:8090
    depends_on:
      - llama
    read_only: true
    cap_drop: [ALL]
    # Longer than shutdown_seconds, so that open streams can finish.
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  models:
