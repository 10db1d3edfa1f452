"""The only importer of Ray: the cluster, its slots and the Tune adapter."""
