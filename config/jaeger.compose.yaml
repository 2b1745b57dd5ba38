# Jaeger for the bridge's traces, reachable from this machine only. Traces are kept in memory.
#   docker compose --file config/jaeger.compose.yaml up --detach
services:
  jaeger:
    image: jaegertracing/jaeger:latest
    ports:
      - "127.0.0.1:16686:16686" # the web page
      - "127.0.0.1:4317:4317" # OTLP over gRPC
      - "127.0.0.1:4318:4318" # OTLP over HTTP
