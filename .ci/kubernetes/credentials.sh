# Certificates and kubeconfigs, made anew at each start.

# certificate NAME SUBJECT [OPTION...]
certificate() {
  quietly openssl req -config /dev/null -x509 -days 30 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
    -keyout "$run/$1.key" -out "$run/$1.crt" -subj "$2" "${@:3}"
}

signed() { certificate "$@" -CA "$run/ca.crt" -CAkey "$run/ca.key" -addext basicConstraints=CA:FALSE; }

# kubeconfig NAME SUBJECT ADDRESS
kubeconfig() {
  signed "$1" "$2" -addext extendedKeyUsage=clientAuth
  cat >"$run/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts:
  - name: test
    context: { cluster: test, user: $1 }
clusters:
  - name: test
    cluster:
      server: https://$3:$api_port
      certificate-authority-data: $(base64 --wrap=0 "$run/ca.crt")
users:
  - name: $1
    user:
      client-certificate-data: $(base64 --wrap=0 "$run/$1.crt")
      client-key-data: $(base64 --wrap=0 "$run/$1.key")
YAML
}

make_credentials() {
  certificate ca /CN=mcp-bridge-test -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
  certificate service-accounts /CN=service-accounts
  signed api /CN=api -addext "subjectAltName=IP:127.0.0.1,IP:$api_address,IP:10.96.0.1,DNS:kubernetes.default.svc"
  signed kubelet /CN=kubelet -addext subjectAltName=DNS:localhost
  kubeconfig admin /O=system:masters/CN=admin 127.0.0.1
  kubeconfig node /O=system:nodes/CN=system:node:localhost "$api_address"
}
