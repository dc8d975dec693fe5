"""Which of a container's resources are GPUs. Kubernetes does not say, so this goes by their names."""

import re

DEFAULT_GPU_RESOURCE = "nvidia.com/gpu"

# NVIDIA and AMD name MIG slices, partitions and renamed GPUs freely, so all their resources count, except network
# devices.
_GPU = re.compile(r"^(nvidia|amd)\.com/|gpu", re.IGNORECASE)
_NETWORK = re.compile(
    r"rdma|roce|infiniband|sriov|mlnx|hostdev|network|(?<![a-z])(ib|v?nics?|net|vf)(?![a-z])", re.IGNORECASE
)


def is_gpu_resource(name: str) -> bool:
    return bool(_GPU.search(name)) and not _NETWORK.search(name)
