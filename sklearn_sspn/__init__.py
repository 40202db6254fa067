"""Semantic image segmentation with submodular sum-product networks."""
