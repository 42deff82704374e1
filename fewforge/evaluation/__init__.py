"""Class splits, episodes and the generalized protocol."""
