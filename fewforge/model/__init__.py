"""The user's Classifier: its examples, its accuracy estimate and its folder on disk."""
