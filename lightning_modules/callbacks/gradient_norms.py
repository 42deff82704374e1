"""Each optimizer's gradient norm, once per epoch."""

import torch
from pytorch_lightning import Callback, LightningModule, Trainer


class LogGradientNorms(Callback):
    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        if not trainer.is_last_batch:
            return
        gradients = [weight.grad for group in optimizer.param_groups for weight in group["params"]]
        norm = torch.nn.utils.get_total_norm([gradient for gradient in gradients if gradient is not None])
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if scaler and optimizer.defaults.get("fused"):  # A fused optimizer unscales only inside its step.
            norm = norm / scaler.get_scale()
        name = optimizer.param_groups[0].get("name", type(optimizer).__name__)
        pl_module.log(f"gradient_norm/{name}", norm, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)
