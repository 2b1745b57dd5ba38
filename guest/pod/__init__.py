"""What runs only in a Kubernetes pod: its PID 1, its file copying and its network block."""
