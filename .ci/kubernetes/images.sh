# The images on the node. They are built here, so no registry is needed.

podman() {
  command podman --root "$run/podman" --runroot "$run/podman-run" --tmpdir "$run/podman-tmp" \
    --storage-driver vfs --cgroup-manager cgroupfs --events-backend none "$@"
}

# The node is slow to unzip and to hash, so it gets plain layers, and only those that it lacks.
load() {
  local present
  rm -rf "$run/image"
  podman save --quiet --format oci-dir --uncompressed --output "$run/image" "$1"
  present=$(node ctr --namespace k8s.io content list --quiet)
  for digest in $present; do rm -f "$run/image/blobs/${digest/://}"; done
  tar --create --directory "$run/image" . | quietly node_with_input ctr --namespace k8s.io images import -
  rm -r "$run/image"
}

load_base_images() {
  tar --create --file "$run/pause.tar" --directory "$cache/node/usr/bin" catatonit
  podman import --quiet --change 'ENTRYPOINT ["/catatonit", "-P"]' "$run/pause.tar" localhost/pause:1 >/dev/null
  podman import --quiet --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin' "$cache/python/root.tar" "$image" >/dev/null
  load localhost/pause:1
  load "$image"
}

# The Containerfile's last stage, on the test image, with BINARY in place of its build stage.
load_bridge() {
  mkdir -p "$run/build"
  strip -o "$run/build/mcp-bridge" "$1"
  podman build --quiet --pull=never --network none --tag "$bridge_image" \
    --build-arg "BASE=$image" --build-context "build=$run/build" \
    --file "$parts/../../Containerfile" "$run/build" >/dev/null
  load "$bridge_image"
  echo "$bridge_image"
}
