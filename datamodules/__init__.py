"""The DataModules that all stages share, and one reader a data set."""
