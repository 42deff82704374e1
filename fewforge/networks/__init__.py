"""Networks that stages train and the library loads."""
