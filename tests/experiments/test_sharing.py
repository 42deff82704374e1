"""What people pass on holds no local path."""

import json
import shutil
from dataclasses import replace

import pytest

from fewforge.features import FeatureSet
from fewforge.utils.sharing import network_name, without_paths
from fewforge.utils.storage import load_network, save_network
from tests.experiments.conftest import files_of


def test_results_reports_and_networks_hold_no_path(run, small, tmp_path):
    home = tmp_path / "alice"
    rows = FeatureSet.load(small / "clips.npz")
    names = {"backbone": f"c3d:{home}/c3d.pickle", "text_encoder": f"{home}/minilm"}
    replace(rows, text=rows.features[:, None], **names).save(data := home / "clips.npz")
    common = ["--data.path", data, "--out", out := home / "out"]
    stopping = {"class_path": "EarlyStopping", "init_args": {"monitor": "train/penalty"}}
    run("fit", "--config", small / "gan.yaml", *common, f"--trainer.callbacks+={json.dumps(stopping)}")
    shutil.copytree(out / "gan", home / "gan")
    generators = json.dumps({"protogan-sample": str(home / "gan")})
    run("fit", "--config", small / "classifier.yaml", *common, "--model.generators", generators)

    shared = {name: content for name, content in files_of(out).items() if name.endswith(("html", "safetensors"))}
    shared["results"] = (out / "results.json").read_bytes()
    shared["evaluate"] = run("evaluate", data, "--method=image-only", "--episodes=2", "--json").out.encode()
    assert [name for name, content in shared.items() if b"alice" in content] == []
    for name in ("results", "evaluate"):
        settings = json.loads(shared[name])["settings"]
        assert [settings[key] for key in ("data", *names)] == ["clips.npz", "c3d:c3d.pickle", "minilm"]
    assert b"train/penalty" in shared["results"]


def test_a_network_that_is_saved_again_loses_its_paths_but_not_its_class_names(finished, tmp_path):
    network = load_network(finished / "gan/network-0.safetensors")
    network.provenance = {"classes": ["/m/01g317"], "backbone": "/home/alice/dino+google/siglip"}
    save_network(network, tmp_path / "again.safetensors")
    expected = {"classes": ["/m/01g317"], "backbone": "dino+google/siglip"}
    assert load_network(tmp_path / "again.safetensors").provenance == expected


@pytest.mark.parametrize("path", ["/a/x", "~/x", "../x", "a b/c/x", r"C:\Users\a\x", r"\\server\share\x"])
def test_each_spelling_of_a_path_is_cut(path):
    kept = {"note": "see a/b/c", "stage": "{out}/a/b"}
    assert network_name(f"r3d_18:{path}+{path}") == "r3d_18:x+x"
    assert without_paths([kept | {"folder": path}]) == [kept | {"folder": "x"}]
