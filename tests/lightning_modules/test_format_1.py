"""Checkpoints and networks that release 0.1.0 wrote, from synthetic data. The video stages hold two stacked runs."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from fewforge.errors import InputError
from fewforge.utils.storage import load_network
from lightning_modules.checkpoints import of_run, read_checkpoint
from lightning_modules.contrastive import ContrastiveGeneration
from lightning_modules.cptn import CPTN
from lightning_modules.protogan import ProtoGAN

STORED = Path(__file__).parents[1] / "format-1"
STAGES = STORED / "stages"
EXPECTED = json.loads((STAGES / "expected.json").read_text())


def ramp(width):
    return torch.linspace(-1, 1, width)[None]


def check(values, expected):
    torch.testing.assert_close(values.flatten()[:8], torch.tensor(expected), atol=1e-5, rtol=1e-4)


def module_of(kind, stage, run):
    module = kind.load_from_checkpoint(path := STAGES / stage / "last.ckpt")
    if run:
        module.load_state_dict(of_run(read_checkpoint(path), run)["state_dict"])
    return module


@pytest.mark.parametrize("run", [0, 1])
def test_every_run_computes_what_it_did(run):
    module = module_of(CPTN, "cptn", run)
    for network in (module, load_network(STAGES / f"cptn/network-{run}.safetensors")):
        check(network(ramp(module.hparams.width)), EXPECTED[f"cptn {run}"])
    for stage in ("protogan", "protogan-sample"):
        module = module_of(ProtoGAN, stage, run)
        conditions = ramp(module.gan.condition_width)
        check(module.critic(ramp(module.hparams.width), conditions), EXPECTED[f"{stage} critic {run}"])
        for network in (module.export(), load_network(STAGES / f"{stage}/network-{run}.safetensors")):
            check(network.generator(conditions, ramp(128)) * network.scale, EXPECTED[f"{stage} {run}"])
            assert (network.cptn is None) == (stage == "protogan-sample")


def test_every_member_of_the_contrastive_generator_computes_what_it_did():
    module = module_of(ContrastiveGeneration, "contrastive", 0)
    for network in (module.export(), load_network(STAGES / "contrastive/network-0.safetensors")):
        assert len(network.members) == len(EXPECTED["contrastive"]) > 1
        for member, expected in enumerate(EXPECTED["contrastive"]):
            check(network.embed(ramp(module.hparams.text_width)[None], member), expected)


@pytest.mark.parametrize("stage", ["cptn", "protogan", "protogan-sample", "contrastive"])
def test_every_run_trains_on_from_its_config_with_its_optimizers(run, stage, tmp_path):
    out = shutil.copytree(STAGES, tmp_path / "out")
    config = ["--config", out / stage / "config.yaml", "--data.path", STORED / "features.npz", "--out", out]
    assert "novel/" in run("test", *config).out
    run("fit", *config, "--ckpt_path", out / stage / "last.ckpt", "--trainer.max_epochs=3")
    before = read_checkpoint(STAGES / stage / "last.ckpt")
    for name in ["last.ckpt", "last-1.ckpt"][: len(before["fewforge"]["runs"])]:
        after = read_checkpoint(out / stage / name)
        for old, new in zip(before["optimizer_states"], after["optimizer_states"], strict=True):
            assert {state["step"].item() for state in new["state"].values()} == {1.5 * old["state"][0]["step"].item()}


def test_a_checkpoint_without_its_network_asks_for_what_it_did_not_record():
    with pytest.raises(InputError, match="signed=True"):
        CPTN.load_from_checkpoint(STORED / "cptn.ckpt")
    assert CPTN.load_from_checkpoint(STORED / "cptn.ckpt", signed=True).hparams.hidden == 8
