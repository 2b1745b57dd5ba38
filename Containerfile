# The bridge, for `mcp-bridge serve`. Sandboxes run another image, named by MCP_BRIDGE_IMAGE.
#
#   podman build --tag registry.example.com/mcp-bridge:0.1.0 .
#
# The base brings certificate authorities, and pip for `runtime.install`. For servers that need
# more, such as Node.js, name another with `--build-arg BASE=...`, or build on this image.
ARG BASE=docker.io/library/python:3.14-slim

FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release && cp target/release/mcp-bridge /mcp-bridge

FROM $BASE
COPY --from=build /mcp-bridge /usr/local/bin/mcp-bridge
# Mount a volume at /data. The state is in ~/MCPs, where commands such as `servers check` look.
ENV HOME=/data MCP_BRIDGE_STATE_DIR=/data/MCPs
USER 10001:10001
# This creates /data for that user, who then owns a new volume there too.
WORKDIR /data
EXPOSE 8765
ENTRYPOINT ["mcp-bridge"]
