"""The node agent: the kubelet, device plugin and volume provisioner of the process cluster. It runs any pod."""
