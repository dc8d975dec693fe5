"""Two clusters behind one interface, `cluster.Cluster`. docs/operations/testing-clusters.md describes them."""
