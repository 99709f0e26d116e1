"""Defines a dataset on disk: its folder, manifests, indexes, weights and sidecars."""
