# skein-proxy as a sidecar. It keeps no shared state, so each replica has its own, for its own server.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llama
spec:
  replicas: 1
  selector:
    matchLabels: {app: llama}
  template:
    metadata:
      labels: {app: llama}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8090"
        prometheus.io/path: /_proxy/metrics
    spec:
      terminationGracePeriodSeconds: 35
      containers:
        - name: llama-server
          image: ghcr.io/ggml-org/llama.cpp:server
          env:
            - {name: LLAMA_ARG_HOST, value: 127.0.0.1}
            - {name: LLAMA_ARG_PORT, value: "8080"}
            - {name: LLAMA_ARG_CTX_SIZE, value: "16384"}
            - {name: LLAMA_ARG_N_PARALLEL, value: "1"}
            - {name: LLAMA_ARG_HF_REPO, value: "ggml-org/Qwen3-0.6B-GGUF:Q8_0"}
          lifecycle:
            # The server must outlive the streams that the proxy is finishing.
            preStop:
              exec: {command: [sleep, "25"]}
        - name: skein-proxy
          image: skein-proxy:0.1.0 # built from the Dockerfile, and pushed to your registry
          env:
            - {name: SKEIN_PROXY_BACKEND, value: "http://127.0.0.1:8080"}
          ports:
            - {name: http, containerPort: 8090}
          livenessProbe:
            httpGet: {path: /_proxy/health, port: http}
          readinessProbe:
            # Relayed to llama-server, so the pod is ready once the model has loaded.
            httpGet: {path: /health, port: http}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: llama
spec:
  selector: {app: llama}
  # A conversation that stays on one replica keeps its prompt cache.
  sessionAffinity: ClientIP
  ports:
    - {name: http, port: 8090, targetPort: http}
