# Everything that is fetched, kept in $cache between starts.

# cached NAME CMD: has CMD fill a folder, once. The name changes with the recipe.
cached() {
  local recipe
  recipe=$(declare -f "$2" | sha256sum)
  [ "$(cat "$cache/$1.recipe" 2>/dev/null)" != "$recipe" ] || return 0
  rm -rf "${cache:?}/$1" "$cache/$1.recipe"
  "$2" "$cache/$1"
  echo "$recipe" >"$cache/$1.recipe"
}

download() {
  local packages=(mmdebstrap podman socat e2fsprogs openssl curl binutils)
  mkdir -p "$cache"
  apt-get update --quiet >/dev/null
  dpkg --status "${packages[@]}" >/dev/null 2>&1 ||
    DEBIAN_FRONTEND=noninteractive quietly apt-get install --yes "${packages[@]}"
  cached python download_python &
  local python=$!
  cached kubernetes download_kubernetes
  cached qemu download_qemu
  cached node download_node
  wait "$python"
}

download_kubernetes() {
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 cni-plugins=1.3.0
}

# Unpacked rather than installed, which would remove a newer qemu-utils.
download_qemu() {
  mkdir -p "$1/debs/partial"
  quietly apt-get install --yes --download-only --no-install-recommends \
    --option "Dir::Cache::archives=$1/debs" qemu-system-x86
  find "$1/debs" -name '*.deb' -print0 | xargs -0 -I {} dpkg --extract {} "$1"
  rm -r "$1/debs"
}

download_node() {
  quietly mmdebstrap --variant=extract bookworm "$1" --include=linux-image-cloud-amd64 \
    --include=busybox,catatonit,containerd,crun,iproute2,kmod,mount,nftables,socat,util-linux
  chroot "$1" /sbin/depmod "$(ls "$1/lib/modules")"
  mkdir "$1/busybox"
  chroot "$1" /bin/busybox --install -s /busybox
  rm -rf "$1"/usr/share/{doc,locale,man} "$1"/var/{cache,lib}/apt
}

# The node unpacks this at emulated speed, so it is trimmed; the hook keeps Perl out.
# Debian compiles Python's bytecode as it installs, which spares each pod from doing so.
download_python() {
  mkdir "$1"
  quietly mmdebstrap --variant=essential --include=python3 bookworm "$1/root.tar" \
    --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
    --customize-hook='cd "$1/usr" && rm -r share/doc share/info share/locale share/man lib/*/gconv lib/*/perl-base'
}
