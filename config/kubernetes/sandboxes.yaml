# Keep nothing else here: whoever can create a pod in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: mcp-bridge-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Fifty sandboxes of the default 512 MiB, spares included.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: mcp-bridge-sandboxes
spec:
  hard:
    pods: "50"
    limits.memory: 25Gi
---
# Nothing in and nothing out. `exec` goes through the kubelet, so it needs no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-network
  namespace: mcp-bridge-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcp-bridge
  namespace: mcp-bridge-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, get, list]
  # A WebSocket opens with a GET, and from Kubernetes 1.35 it needs `create` too.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcp-bridge
  namespace: mcp-bridge-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mcp-bridge
subjects:
  - kind: ServiceAccount
    name: mcp-bridge
    namespace: mcp-bridge
