"""The KubeRL client and command line."""
