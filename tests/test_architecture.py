import ast
import subprocess
import sys

import pytest

from commands.catalogue import COMMANDS, LIGHTNING_COMMANDS
from fewforge import Classifier
from fewforge.features import FeatureSet
from tests import samples

FORBIDDEN = {
    "fewforge": {
        "cli",
        "commands",
        "datamodules",
        "lightning_modules",
        "pytorch_lightning",
        "lightning_fabric",
        "torchmetrics",
    },
    "datamodules": {"cli", "commands", "lightning_modules"},
    "lightning_modules": {"cli", "commands", "datamodules"},
    "commands": {"cli"},
}


LAYERS = ("media", "backbones", "networks", "generators", "methods", "evaluation", "model", "reports")


def imports_of(package):
    nodes = [
        (path, node)
        for path in (samples.ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    imports = [(path, node.module) for path, node in nodes if isinstance(node, ast.ImportFrom)]
    imports += [(path, alias.name) for path, node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert imports
    return imports


@pytest.mark.parametrize("package", FORBIDDEN)
def test_imports_point_one_way(package):
    assert not [(path, name) for path, name in imports_of(package) if name.split(".")[0] in FORBIDDEN[package]]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_the_librarys_folders_import_only_from_those_above(layer):
    below = tuple(f"fewforge.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :])
    assert not [(path, name) for path, name in imports_of(f"fewforge/{layer}") if name.startswith(below)]


def loaded_by(*command_lines):
    script = f"""
import cli, sys
for line in {command_lines!r}:
    try:
        status = cli.main(line)
    except SystemExit as stop:
        status = stop.code
    assert status == 0, line
print(*sys.modules)
"""
    return set(
        subprocess.run([sys.executable, "-c", script], cwd=samples.ROOT, capture_output=True, text=True, check=True)
        .stdout.splitlines()[-1]
        .split()
    )


def test_names_in_any_script_print_in_any_locale(tmp_path):
    FeatureSet.from_arrays([[1, 0], [0, 1]], ["猫", "é"]).save(tmp_path / "rows.npz")
    Classifier(None).teach([[1, 0], [0, 1]], ["猫", "é"]).save(tmp_path / "model")
    assert (
        ",猫,"
        in samples.command(
            "classify", tmp_path / "model", tmp_path / "rows.npz", "--csv", PYTHONIOENCODING="ascii"
        ).stdout
    )


def test_help_needs_no_torch():
    assert "torch" not in loaded_by(
        ["--help"], *([name, "--help"] for name in COMMANDS.keys() - LIGHTNING_COMMANDS.keys())
    )


def test_classify_needs_neither_lightning_nor_transformers(tiny_dino, tiny_siglip, tmp_path):
    samples.picture().save(tmp_path / "a.png")
    Classifier(f"{tiny_dino}+{tiny_siglip}").teach([samples.picture(0), samples.picture(1)], ["red", "blue"]).save(
        tmp_path / "model"
    )
    loaded = loaded_by(["classify", str(tmp_path / "model"), str(tmp_path / "a.png")])
    assert "fewforge.model.answers" in loaded and not loaded & {
        "pytorch_lightning",
        "transformers",
        "torchvision",
        "torch._dynamo",
        "sklearn",
    }
