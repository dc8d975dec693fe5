"""The variable that names a node's temporary directory, which is removed however the node ends."""

SCRATCH_VARIABLE = "KUBERL_SCRATCH"
