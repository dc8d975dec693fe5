"""Two clusters behind one interface, `cluster.Cluster`. docs/testing-clusters.md describes them."""
