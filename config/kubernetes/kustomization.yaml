# Deploys `mcp-bridge serve`, with each sandbox as a pod. Name your image and address below, then:
#
#   kubectl apply -k config/kubernetes
#   kubectl -n mcp-bridge rollout status deployment/mcp-bridge
#   kubectl -n mcp-bridge exec deployment/mcp-bridge -- mcp-bridge token add USER
#
# The Service speaks plain HTTP. Put an Ingress or a Gateway that does TLS in front of it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - bridge.yaml
  - sandboxes.yaml

images:
  # Build it from the Containerfile, and push it to a registry of yours.
  - name: mcp-bridge
    newName: registry.example.com/mcp-bridge
    newTag: "0.1.0"

# Applying a change to either restarts the bridge.
configMapGenerator:
  - name: settings
    namespace: mcp-bridge
    literals:
      - MCP_BRIDGE_PUBLIC_URL=https://bridge.example.com
      - MCP_BRIDGE_RUNTIME=kubernetes
      - MCP_BRIDGE_IMAGE=docker.io/library/python:3.14-slim
      - MCP_BRIDGE_KUBERNETES_NAMESPACE=mcp-bridge-sandboxes
      - MCP_BRIDGE_KUBERNETES_SPARES=2
      # - MCP_BRIDGE_KUBERNETES_RUNTIME_CLASS=gvisor
  - name: files
    namespace: mcp-bridge
    files:
      - servers.json
      - policy.toml
