"""Changing a cluster: the preview, its dry runs, the journal and the rollout."""
