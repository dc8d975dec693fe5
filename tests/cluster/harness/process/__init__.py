"""The process cluster: a real control plane as plain processes, with `agent` in place of the kubelet."""
