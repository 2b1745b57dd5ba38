apiVersion: v1
kind: Namespace
metadata:
  name: mcp-bridge
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Its only rights are in sandboxes.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcp-bridge
  namespace: mcp-bridge
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: state
  namespace: mcp-bridge
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: mcp-bridge
  namespace: mcp-bridge
spec:
  selector:
    app.kubernetes.io/name: mcp-bridge
  ports:
    - name: http
      port: 8765
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcp-bridge
  namespace: mcp-bridge
spec:
  # Sessions live in one process, and two must not share the volume.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: mcp-bridge
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mcp-bridge
      annotations:
        kubectl.kubernetes.io/default-container: bridge
    spec:
      serviceAccountName: mcp-bridge
      # The Service's variables would begin with MCP_BRIDGE_, like settings.
      enableServiceLinks: false
      # The pod's first process then reaps whatever a server leaves behind.
      shareProcessNamespace: true
      # Runs get 20 seconds to end, and then their pods are deleted.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would open every private file to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # `serve` does not start until somebody has a token, and `token add` needs a running pod.
        # Nobody ever sees this token.
        - name: first-token
          image: mcp-bridge
          command:
            - sh
            - -ec
            - |
              tokens=$(mcp-bridge token list --json)
              [ "$tokens" != "[]" ] || mcp-bridge token add nobody >/dev/null 2>&1
          resources: &resources
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: /data }
      containers:
        - name: bridge
          image: mcp-bridge
          args: [serve, --listen, "0.0.0.0:8765", --behind-proxy]
          envFrom:
            - configMapRef: { name: settings }
            - secretRef: { name: mcp-bridge, optional: true }
          ports:
            - { name: http, containerPort: 8765 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          # Patient, since a restart ends everybody's sessions.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          # Ready once a sandbox has started. The answer can take 5 seconds.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 10
          resources: *resources
          securityContext: *restricted
          volumeMounts:
            - { name: state, mountPath: /data }
            - { name: files, mountPath: /data/MCPs/servers.json, subPath: servers.json, readOnly: true }
            - { name: files, mountPath: /data/MCPs/policy.toml, subPath: policy.toml, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: state
          persistentVolumeClaim: { claimName: state }
        - name: files
          configMap: { name: files }
        - name: tmp
          emptyDir: { sizeLimit: 2Gi }
