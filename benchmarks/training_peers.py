"""The peers of the training jobs, written as a competent user would: eager, with the usual libraries.

A `tuned` one also has fused Adam, and mixed precision where that is faster.
"""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from fewforge.utils.devices import best_device, has_fast_bf16


def mlp(*sizes):
    return nn.Sequential(*[part for pair in pairwise(sizes) for part in (nn.LeakyReLU(0.2), nn.Linear(*pair))][1:])


def protogan_steps(base, steps, device, tuned):
    """Yield after each generator step, with its reconstruction loss."""
    features, labels, width = (base.features / base.features.std()).to(device), base.labels.to(device), base.width
    prototypes = F.normalize(F.adaptive_avg_pool1d(base.class_means(), 128)).to(device) * 128**0.5
    generator, decoder, critic = (
        mlp(256, 1024, width).append(nn.ReLU()),
        mlp(width, 1024, 128),
        mlp(width + 128, 1024, 1),
    )
    nn.ModuleList([generator, decoder, critic]).to(device)
    options = {"lr": 1e-3, "betas": (0.5, 0.999), "weight_decay": 1e-4, "fused": tuned}
    mixed = torch.autocast(device.type, torch.bfloat16, tuned and has_fast_bf16(device.type))
    for_generator = torch.optim.Adam([*generator.parameters(), *decoder.parameters()], **options)
    for_critic = torch.optim.Adam(critic.parameters(), **options)

    def batch():
        rows = torch.randint(len(features), (64,), device=device)
        conditions = prototypes[labels[rows]]
        return (
            features[rows],
            labels[rows],
            conditions,
            generator(torch.cat([conditions, torch.randn_like(conditions)], 1)),
        )

    for _ in range(steps):
        for _ in range(5):
            with torch.no_grad(), mixed:
                real, _, conditions, fake = batch()
            between = torch.lerp(fake.float(), real, torch.rand(64, 1, device=device)).requires_grad_()
            with mixed:
                scores = [critic(torch.cat([rows, conditions], 1)).float() for rows in (real, fake, between)]
            (gradients,) = torch.autograd.grad(scores[2].sum(), between, create_graph=True)
            for_critic.zero_grad()
            (scores[1].mean() - scores[0].mean() + 10 * (gradients.norm(dim=1) - 1).square().mean()).backward()
            for_critic.step()
        with mixed:
            real, classes, conditions, fake = batch()
            reconstruction = 1 - F.cosine_similarity(decoder(fake), conditions).mean()
            embedding = (F.normalize(real) @ F.normalize(fake).T).relu()[classes[:, None] != classes].mean()
            loss = -critic(torch.cat([fake, conditions], 1)).mean() + 0.01 * reconstruction + 0.1 * embedding
        for_generator.zero_grad()
        loss.backward(inputs=for_generator.param_groups[0]["params"])
        for_generator.step()
        yield reconstruction.detach()


def tcgan_steps(base, steps, tuned):
    """Yield after each step, with its discriminator loss. The networks are fewforge's own."""
    from fewforge.networks.tcgan import RANDOM_WIDTH, CaptionToFeature, Discriminator

    features, text = (values - values.flatten(0, -2).mean(0) for values in (base.features, base.text))
    features, text = features / features.std(), text / text.std()
    generator = CaptionToFeature(text.shape[2], base.width, "convolutions")
    discriminator = Discriminator(text.shape[2], base.width, len(base.classes))
    for_generator, for_discriminator = (
        torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999), fused=tuned) for net in (generator, discriminator)
    )

    def bce(logits, target, weight=None):
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, target), weight)

    for _ in range(steps):
        rows = torch.randint(len(features), (64,))
        captions, labels = text[rows, torch.randint(text.shape[1], (64,))], base.labels[rows]
        fake, mean, log_variance = generator(captions, torch.randn(64, RANDOM_WIDTH))
        on_real, on_fake = discriminator(features[rows], captions), discriminator(fake.detach(), captions)
        mismatched = discriminator(features[rows], captions.roll(1, 0)).matching
        loss = bce(on_real[0], 1) + bce(on_fake[0], 0) + bce(on_real[1], 1) + F.cross_entropy(on_real[2], labels)
        loss = loss + (bce(on_fake[1], 0) + bce(mismatched, 0, (labels != labels.roll(1)).float())) / 2
        for_discriminator.zero_grad()
        loss.backward()
        for_discriminator.step()
        on_fake, kl = discriminator(fake, captions), (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        for_generator.zero_grad()
        total = bce(on_fake[0], 1) + bce(on_fake[1], 1) + F.cross_entropy(on_fake[2], labels) + 2 * kl
        total.backward(inputs=list(generator.parameters()))
        for_generator.step()
        yield loss.detach()


def train_encoder(folder, classes, epochs, tuned):
    """Return the last epoch's mean loss."""
    import pytorch_lightning as pl
    from torchvision import datasets, transforms

    from fewforge.backbones.resnet import HalfResNet

    layout = torch.channels_last if tuned else torch.contiguous_format

    class Plain(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = nn.Sequential(HalfResNet(), nn.LeakyReLU(), nn.Linear(256, len(classes)))

        def training_step(self, batch):
            loss = F.cross_entropy(self.network(batch[0].contiguous(memory_format=layout)), batch[1])
            self.log("loss", loss, on_step=False, on_epoch=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 1e-3, fused=tuned)

    class Chosen(datasets.ImageFolder):
        def find_classes(self, directory):
            return classes, {name: index for index, name in enumerate(classes)}

    augment = transforms.Compose(
        [transforms.RandomResizedCrop(224, (0.4, 1)), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )
    loader = torch.utils.data.DataLoader(
        Chosen(folder, augment),
        64,
        True,
        num_workers=min(8, torch.get_num_threads()),
        drop_last=True,
        persistent_workers=True,
    )
    trainer = pl.Trainer(
        max_epochs=epochs,
        devices=1,
        precision="bf16-mixed" if tuned and has_fast_bf16(best_device().type) else "32-true",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Plain().to(memory_format=layout), loader)
    return trainer.callback_metrics["loss"].item()
