"""DreamerV3, as in the first version of Hafner et al., arXiv:2301.04104 (January 2023)."""
