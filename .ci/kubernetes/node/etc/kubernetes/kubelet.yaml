apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
tlsCertFile: /etc/kubernetes/kubelet.crt
tlsPrivateKeyFile: /etc/kubernetes/kubelet.key
authentication:
  anonymous: { enabled: false }
  webhook: { enabled: false }
  x509: { clientCAFile: /etc/kubernetes/ca.crt }
authorization: { mode: AlwaysAllow }
podPidsLimit: 128
makeIPTablesUtilChains: false
# No image here could be pulled again.
imageGCHighThresholdPercent: 100
# An emulated processor is slow: do little when idle, and wait long.
nodeLeaseDurationSeconds: 600
runtimeRequestTimeout: 10m
containerLogMonitorInterval: 5m
volumeStatsAggPeriod: 20s
