# etcd, the API server, the controllers and the scheduler, all on loopback.

start_control_plane() {
  local clients=http://127.0.0.1:$etcd_port peers=http://127.0.0.1:$etcd_peer_port
  daemon etcd "$bin/etcd" --data-dir "$run/etcd" --unsafe-no-fsync \
    --listen-client-urls "$clients" --advertise-client-urls "$clients" \
    --listen-peer-urls "$peers" --initial-advertise-peer-urls "$peers" --initial-cluster "default=$peers"
  wait_for etcd etcd curl --silent --show-error --fail --noproxy '*' "$clients/health"
  start_api

  local common=(--kubeconfig "$run/admin.kubeconfig" --leader-elect=false --secure-port 0)
  # A busy emulated node can be silent for minutes without being lost.
  daemon controllers "$bin/kube-controller-manager" "${common[@]}" --node-monitor-grace-period 30m \
    --root-ca-file "$run/ca.crt" --service-account-private-key-file "$run/service-accounts.key" \
    --flex-volume-plugin-dir "$run/volume-plugins"
  daemon scheduler "$bin/kube-scheduler" "${common[@]}"
}

start_api() {
  # The node is named localhost, so that its name leads to the port that QEMU forwards.
  is_running api || daemon api "$bin/kube-apiserver" --etcd-servers "http://127.0.0.1:$etcd_port" \
    --bind-address 127.0.0.1 --secure-port "$api_port" --advertise-address "$api_address" \
    --tls-cert-file "$run/api.crt" --tls-private-key-file "$run/api.key" --client-ca-file "$run/ca.crt" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --service-cluster-ip-range 10.96.0.0/24 --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$run/service-accounts.crt" \
    --service-account-signing-key-file "$run/service-accounts.key" \
    --kubelet-preferred-address-types Hostname --kubelet-timeout 60s \
    --kubelet-certificate-authority "$run/ca.crt" \
    --kubelet-client-certificate "$run/admin.crt" --kubelet-client-key "$run/admin.key"
  wait_for "the API server" api curl --silent --show-error --fail --noproxy '*' --cacert "$run/ca.crt" \
    "https://127.0.0.1:$api_port/readyz"
}
