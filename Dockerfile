ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY requirements/run.txt ./
RUN python3 -m venv /opt/skein-proxy && /opt/skein-proxy/bin/pip install --no-cache-dir --requirement run.txt
COPY pyproject.toml README.md ./
COPY proxy proxy
RUN /opt/skein-proxy/bin/pip install --no-cache-dir --no-deps . && /opt/skein-proxy/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/skein-proxy /opt/skein-proxy
ENV PATH=/opt/skein-proxy/bin:$PATH
ENV SKEIN_PROXY_HOST=0.0.0.0
ENV SKEIN_PROXY_PORT=8090
USER 10001:10001
EXPOSE 8090
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["python3", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['SKEIN_PROXY_PORT'])); c.request('GET', '/_proxy/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["skein-proxy"]
