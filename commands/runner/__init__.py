"""What `fit` and `pipeline` need around LightningCLI."""
