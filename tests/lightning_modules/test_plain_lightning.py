"""Every module under Lightning's own calls alone."""

from contextlib import nullcontext

import pytest
import torch
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from datamodules.image_text import ImageTextData
from datamodules.video_features import VideoFeatureData
from fewforge.errors import InputError
from fewforge.utils import plugins
from lightning_modules.cptn import CPTN
from lightning_modules.encoder import EncoderPretraining
from lightning_modules.metrics import Accuracy
from lightning_modules.protogan import ProtoGAN
from lightning_modules.tcgan import TcGAN
from tests import samples
from tests.lightning_modules.conftest import BATCH, CASES, CLASSES, EACH, answer, fitted, trainer, two_processes

BATCHES = CLASSES * EACH // BATCH


class StepRecorder(Callback):
    """The gradient norm that each step of an optimizer really uses, and the learning rate after the last."""

    def __init__(self):
        self.norms, self.rate = [], None

    def on_train_start(self, trainer, module):
        for optimizer in trainer.optimizers:
            optimizer.register_step_post_hook(self.after_step)

    def after_step(self, optimizer, *_):
        gradients = [weight.grad for weight in optimizer.param_groups[0]["params"] if weight.grad is not None]
        self.norms.append(float(torch.nn.utils.get_total_norm(gradients)))

    def on_train_end(self, trainer, module):
        self.rate = trainer.optimizers[0].param_groups[0]["lr"]


class RankWriter(Callback):
    def __init__(self, folder):
        self.folder = folder

    def on_train_end(self, trainer, module):
        torch.save(module.state_dict(), self.folder / f"{trainer.global_rank}.pt")


def test_a_module_works_with_a_plain_trainer_and_loader(case, tmp_path):
    untrained = answer(case(), case)
    assert untrained.shape == case.output
    fitted(case(), case.loader(), case.held_out(), fast_dev_run=True)

    # The best checkpoint, early stopping, loading and forward.
    best = ModelCheckpoint(tmp_path, monitor=case.monitor, save_last=True)
    stopping = EarlyStopping(case.monitor, min_delta=1e9, patience=1)
    plain, module = trainer(max_epochs=9, callbacks=[best, stopping]), case()
    plain.fit(module, case.loader(), case.held_out())
    assert plain.current_epoch == 2 and not torch.allclose(answer(module, case), untrained)
    loaded = case.kind.load_from_checkpoint(best.best_model_path)
    (scores,) = trainer().validate(loaded, case.held_out(), verbose=False)
    assert scores[case.monitor] == pytest.approx(best.best_model_score.item(), abs=1e-5)
    plain.save_checkpoint(tmp_path / "end.ckpt")
    trained = answer(module, case)
    torch.testing.assert_close(answer(case.kind.load_from_checkpoint(tmp_path / "end.ckpt"), case), trained)
    assert plain.test(module, case.held_out(), verbose=False)[0] and torch.equal(answer(module, case), trained)
    assert sum(map(len, plain.predict(module, case.held_out()))) == CLASSES * EACH

    # Clipping and accumulation in mixed precision. Under manual optimization the module takes them.
    settings, recorder = {"gradient_clip_val": 1e-3, "accumulate_grad_batches": 2}, StepRecorder()
    module = case() if module.automatic_optimization else case(**settings)
    given = settings if module.automatic_optimization else {}
    fitted(module, case.loader(), precision="bf16-mixed", callbacks=[recorder], **given)
    steps_per_batch = {TcGAN: 2, ProtoGAN: 3}.get(case.kind, 1)
    assert recorder.norms == pytest.approx([1e-3] * (steps_per_batch * BATCHES // 2), rel=0.02)

    # max_steps, at whose end a cosine schedule has reached zero.
    recorder, steps = StepRecorder(), 6
    fitted(module := case(), case.loader(), max_epochs=-1, max_steps=steps, callbacks=[recorder])
    assert len(recorder.norms) == steps
    assert recorder.rate == (0 if module.trainer.lr_scheduler_configs else module.hparams.learning_rate)

    # Two processes, which end with the same weights.
    ranks = two_processes() | {"callbacks": [RankWriter(tmp_path)]}
    module = fitted(case(), case.loader(), case.held_out(), **ranks)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(module.state_dict(), first, atol=0, rtol=0)
    assert not torch.allclose(answer(module, case), untrained)


@pytest.mark.parametrize("precision", ["64-true", "bf16-true"])
def test_a_module_trains_in_true_precisions_and_exports_float32(case, precision):
    network = fitted(case(), case.loader(), case.held_out(), precision=precision).export()
    assert {weight.dtype for weight in network.parameters()} == {torch.float32}


def test_a_training_loss_can_be_monitored_beside_validation(case, tmp_path):
    name = {TcGAN: "train/kl", ProtoGAN: "train/penalty"}.get(case.kind, "train/loss")
    fitted(case(), case.loader(), case.held_out(), callbacks=[best := ModelCheckpoint(tmp_path, monitor=name)])
    assert best.best_model_score > 0


def test_the_tcgan_validates_the_epoch_that_has_just_ended():
    case, plain = CASES["tcgan"], trainer(max_epochs=2)
    plain.fit(module := case(), case.loader(), case.held_out())
    seen = []
    module.on_validation_end = lambda: seen.append(module.exported.snapshots[0].augmentation.weight.clone())
    trainer().fit(module, case.loader(), case.held_out())
    assert torch.equal(seen[-1], module.generator.augmentation.weight)


def test_the_data_modules_serve_a_plain_trainer(clip_features, captioned_features, pictures, tmp_path):
    plain = trainer(max_epochs=2)
    plain.fit(cptn := CPTN(width=32), datamodule=VideoFeatureData(path=str(clip_features)))
    plain.save_checkpoint(tmp_path / "cptn.ckpt")
    prototypes = CPTN.load_from_checkpoint(tmp_path / "cptn.ckpt")(torch.randn(5, 32))
    assert prototypes.shape == (5, 128)

    (plain := trainer(overfit_batches=1)).fit(ProtoGAN(32, cptn=cptn, hidden=8), VideoFeatureData(str(clip_features)))
    plain.save_checkpoint(tmp_path / "gan.ckpt")
    gan = ProtoGAN.load_from_checkpoint(tmp_path / "gan.ckpt")
    torch.testing.assert_close(gan.export().cptn.state_dict(), cptn.export().state_dict())
    assert gan(prototypes).shape == (5, 32)

    data = ImageTextData(str(captioned_features), validation_classes=4)
    assert 0 < fitted(TcGAN(32, 24, 26), data).trainer.callback_metrics["validation/one_shot_accuracy"] <= 100
    data = ImageTextData(str(pictures), image_size=16, with_text=False, batch_size=8)
    assert "train/accuracy" in fitted(EncoderPretraining(5, image_size=16), data).trainer.callback_metrics


class OwnLayers(nn.Linear):
    def __init__(self, width, prototype_width, bias=True):
        super().__init__(width, prototype_width, bias)


@pytest.mark.parametrize("network", [OwnLayers, {"class_path": f"{__name__}.OwnLayers", "init_args": {"bias": False}}])
def test_a_checkpoint_uses_a_researchers_network_only_once_it_is_named(network, tmp_path, monkeypatch):
    case, plain = CASES["cptn"], trainer()
    plain.fit(module := case(network=network), case.loader())
    plain.save_checkpoint(path := tmp_path / "own.ckpt")
    assert torch.equal(answer(CPTN.load_from_checkpoint(path), case), answer(module, case))
    monkeypatch.setattr(plugins, "_named_by_user", {})
    with pytest.raises(InputError, match=f"--plugin {__name__}.OwnLayers"):
        CPTN.load_from_checkpoint(path)
    assert torch.equal(answer(CPTN.load_from_checkpoint(path, network=network), case), answer(module, case))


def test_a_checkpoint_cannot_name_code_to_run(tmp_path):
    case, plain = CASES["cptn"], trainer()
    plain.fit(case(), case.loader())
    plain.save_checkpoint(path := tmp_path / "bad.ckpt")
    config = samples.write(tmp_path / "a.yaml", "class_path: torch.nn.Identity")
    for network in ({"class_path": "os.mkdir", "init_args": {"path": str(tmp_path / "ran")}}, str(config)):
        checkpoint = torch.load(path)
        checkpoint["hyper_parameters"]["network"] = network
        torch.save(checkpoint, path)
        with pytest.raises(InputError, match="never starts code"):
            CPTN.load_from_checkpoint(path)
    assert not (tmp_path / "ran").exists()


def test_batches_without_names_are_refused():
    with pytest.raises(InputError, match="dict with the tensors features, labels"):
        fitted(CASES["cptn"](), DataLoader(TensorDataset(torch.zeros(2, 16), torch.zeros(2))))


def test_a_training_step_keeps_every_tensor_on_the_modules_device(case, monkeypatch):
    """torch's meta device holds no values, but refuses to mix with the CPU's tensors as an accelerator would."""
    module, batch = case(), next(iter(case.loader()))
    module.on_train_epoch_start()
    module.fit_scaling(batch)
    if case.kind is ProtoGAN:
        module.setup("fit")
    module.to("meta")
    module.fit_targets(batch)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(Accuracy, "update", lambda *_: None)
    module.log, losses = lambda *_, **__: None, []
    batch = {name: values.to("meta") for name, values in batch.items()}
    if module.automatic_optimization:
        losses.append(module.training_step(batch))
    else:
        module.optimizers, module.accumulated = lambda: (None, None), lambda batch, _: batch
        module.update = lambda _, loss: losses.append(loss)
        module.training_step(batch, 0)
    sum(losses).backward()
    assert all(weight.grad.is_meta for weight in module.parameters() if weight.requires_grad)
