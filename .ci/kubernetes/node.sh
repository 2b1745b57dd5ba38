# The node: a QEMU guest whose disk is $cache/node with the files of node/ laid over it.

make_disk() {
  local root=$run/root
  cp --archive --link "$cache/node" "$root"
  cp --recursive --remove-destination "$parts/node/." "$root"
  mkdir -p "$root"/{dev,proc,run,sys,opt/cni/bin,var/log}
  ln "$bin/kubelet" "$root/usr/bin"
  ln "$cache"/kubernetes/lib/cni/{host-local,loopback,ptp} "$root/opt/cni/bin"
  cp "$run"/{ca.crt,kubelet.crt,kubelet.key,node.kubeconfig} "$root/etc/kubernetes"
  mkfs.ext4 -q -O ^has_journal,^metadata_csum -d "$root" "$run/disk" 8G >/dev/null
  rm -rf "$root"
}

start_node() {
  make_disk
  local qemu=$cache/qemu libraries=$cache/qemu/usr/lib/x86_64-linux-gnu
  local network=user,id=net,restrict=on,ipv6=off
  network+=,hostfwd=tcp:127.0.0.1:$kubelet_port-:$kubelet_port,hostfwd=tcp:127.0.0.1:$shell_port-:23
  network+=",guestfwd=tcp:$api_address:$api_port-cmd:socat -lf /dev/null STDIO TCP:127.0.0.1:$api_port,,nodelay"
  # The kernel has NVMe and ext4 built in, so it needs no initramfs.
  local kernel=(root=/dev/nvme0n1 rw rootwait init=/init console=ttyS0 quiet panic=-1)
  # Addresses that never change let QEMU reuse the code that it has translated.
  kernel+=(mitigations=off norandmaps nokaslr init_on_alloc=0 audit=0 apparmor=0 cryptomgr.notests)
  # The guest may be off the processor for long, and must not take that for a fault.
  kernel+=(tsc=reliable no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1 nvme_core.io_timeout=600)
  # The kernel hands these to /init as variables.
  kernel+=("API=$api_address:$api_port" "KUBELET_PORT=$kubelet_port")
  # Emulated AVX is slower than none, hence the old processor.
  daemon node env "PATH=$qemu/usr/bin:$PATH" "LD_LIBRARY_PATH=$libraries" "QEMU_MODULE_DIR=$libraries/qemu" \
    qemu-system-x86_64 -accel tcg,tb-size=1024 -cpu Nehalem -smp 1 -m 6G \
    -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" -nodefaults -no-reboot -display none -serial stdio \
    -kernel "$cache"/node/boot/vmlinuz-* -append "${kernel[*]}" \
    -drive "file=$run/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=root \
    -netdev "$network" -device virtio-net-pci,netdev=net,romfile= -device virtio-rng-pci
}

node() { node_with_input "$@" </dev/null; }

# The other end is node/run-command. Errors come mixed into the output.
node_with_input() {
  local reply
  reply=$({ printf '%s ' "${@@Q}" | base64 --wrap=0 && echo && cat; } |
    socat -b 131072 -t 600 STDIO "TCP:127.0.0.1:$shell_port")
  [[ $reply == *"exit status "* ]] || { echo "The node did not answer." >&2 && return 1; }
  printf %s "${reply%exit status *}"
  return "${reply##*exit status }"
}
