"""Which library carries the ranks' gradients."""

from collections.abc import Sequence

from kuberl_api.report import Backend, RankDevice

_SLOWER = "so gradients go over gloo, by way of the host. For NCCL, give each rank a whole card."


def choose_backend(devices: Sequence[RankDevice]) -> tuple[Backend, str | None]:
    """With a note wherever GPUs do without NCCL, which refuses two ranks on one card."""
    if len(devices) == 1:
        return "none", None
    if any(device.uuid is None for device in devices):
        return "gloo", None
    # Slices of one card can each have a UUID of their own, so only the model gives them away.
    if sliced := [device.rank for device in devices if "MIG" in (device.model or "").split()]:
        return "gloo", f"Rank {sliced[0]} has a MIG slice, {_SLOWER}"
    holders: dict[str | None, int] = {}
    for device in devices:
        if (first := holders.setdefault(device.uuid, device.rank)) != device.rank:
            return "gloo", f"Ranks {first} and {device.rank} share a card, {_SLOWER}"
    return "nccl", None
