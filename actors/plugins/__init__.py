"""The providers and consumers of the seams. Bundles name them by string."""
