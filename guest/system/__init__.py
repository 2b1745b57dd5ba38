"""Linux interfaces (cgroups, seccomp, raw system calls), and a container's PID 1."""
