"""Runs the commands and code that the docs show, on small synthetic folders and with small backbones."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import cli
from fewforge import Classifier, backbones
from fewforge.backbones.motion import MOTION
from fewforge.features import FeatureSet
from fewforge.media.synthetic import draw_clips, draw_images, kinds, write_video
from lightning_modules.checkpoints import read_checkpoint
from tests import samples
from tests.backbones import tiny
from tests.media.drawing import moving_patch, write_frames

PAGES = [samples.ROOT / "README.md", *sorted(samples.ROOT.glob("docs/*.md"))]
TESTED_APART = ("shipping.md",)
NEED_THE_NETWORK = ("download", "dashboard")


@pytest.fixture(scope="module")
def tiny_xclip(tmp_path_factory):
    tiny.saved_xclip(folder := tmp_path_factory.mktemp("xclip"))
    return folder


@pytest.fixture
def workspace(tmp_path, monkeypatch, run, tiny_dino, tiny_siglip, tiny_xclip, clip_features):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    pair = f"{tiny_dino}+{tiny_siglip}"
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", pair)
    monkeypatch.setattr(backbones, "DEFAULT_VIDEO_BACKBONE", f"{tiny_xclip}+{MOTION}")
    monkeypatch.setattr("datamodules.encoding.SENTENCE_ENCODER", "hashed")
    (tmp_path / "configs").symlink_to(samples.ROOT / "configs")
    for folder in ("photos", "labelled", "new"):
        for number, name in enumerate(("blue jay", "cardinal")):
            samples.write(tmp_path / folder / name / "1.png", samples.encoded(samples.picture(number, folder), "PNG"))
    draw_images(tmp_path / "more-photos", kinds(1), each=2, captions=False)
    draw_images(tmp_path / "related", kinds(6), each=4, captions=False)
    draw_images(tmp_path / "captioned", kinds(10), each=7)
    draw_clips(tmp_path / "clips", kinds(4), sources=7)
    write_video(tmp_path / "walk.mp4", [samples.picture()] * 30)
    shutil.copy(clip_features, tmp_path / "clips.npz")
    return pair


def draw_actions():
    for name, way in (("wave", (1, 0)), ("sit down", (0, 1))):
        for seed in range(2):
            write_frames(Path("frames", name, f"take {seed}"), moving_patch(way, 6, seed))
            Path("actions", name).mkdir(parents=True, exist_ok=True)
            write_video(Path("actions", name, f"{seed}.mp4"), moving_patch(way, 6, seed))
    Path("recordings").mkdir()
    write_video(Path("recordings/monday.mp4"), moving_patch((1, 0), 70), rate=1)
    Path("spans.csv").write_text(
        re.search(r"(?ms)^```text\n(file_name,.*?)^```", (samples.ROOT / "docs/video.md").read_text())[1]
    )


def blocks(page):
    return re.findall(r"(?ms)^```(bash|python|yaml)\n(.*?)^```", page.read_text())


def run_line(line, run, backbone, capsys):
    words = shlex.split(re.sub("^fewforge ", "python cli.py ", line), comments=True)
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=samples.ROOT, check=True, capture_output=True)
    elif words[0] in ("mkdir", "cp"):
        subprocess.run(words, check=True)
    elif words[0] in ("python3", "pip"):
        assert words[1:] in (["-m", "venv", ".venv"], ["install", "."])
    elif words[0] == "source":
        assert words[1] == ".venv/bin/activate"
    elif words[2] in NEED_THE_NETWORK:
        with pytest.raises(SystemExit):
            cli.main([words[2], "--help"])
        shown = capsys.readouterr().out
        assert all(word in shown for word in words if word.startswith("--"))
    else:
        small = {"fit": ["--trainer.max_epochs=1"], "pipeline": ["--trainer.max_epochs=1", "--model.hidden=8"]}.get(
            words[2], []
        )
        if words[2:4] == ["pipeline", "image-folder"]:
            small += [f"--data.backbone={backbone}", "--data.text_encoder=hashed"]
        run(*words[2:], *small)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.name not in TESTED_APART], ids=lambda page: page.name
)
def test_what_a_page_shows_runs(page, workspace, run, capsys):
    if page.name == "labelling.md":  # The pictures of the demo's last step.
        draw_images(Path("runs/demo/data/examples"), kinds(72)[68:], each=3, seed=1, captions=False)
        draw_images(Path("runs/demo/data/unseen"), kinds(72)[68:], each=10, seed=2, captions=False)
    if page.name == "video.md":
        draw_actions()
    for language, code in blocks(page):
        if name := re.match(r"# (\w+\.(py|yaml))\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            for line in code.splitlines():
                run_line(line, run, workspace, capsys)
    if page.name == "labelling.md":
        assert (
            len(Classifier.load("model").contents.examples) == 12 + 8 - 1
            and len(Classifier.load("merged").classes_) == 3
        )
        assert len(list(Path("sorted").glob("*/*.png"))) == len(list(Path("inspected").glob("*/*.png"))) == 40
        assert len(list(Path().glob("*.html"))) == 4
    if page.name == "extending.md":
        assert {"jitter", "gaussian"} < {row["method"] for row in samples.results_of(Path("runs/own"))}
        assert "medians" in {row["method"] for row in samples.results_of(Path("runs/own/earlier/version_0"))}
    if page.name == "lightning.md":
        assert len(Path("my_gan.py").read_text().splitlines() + Path("my_gan.yaml").read_text().splitlines()) < 30
        assert "train/mean_gap" in Path("runs/my-gan/protogan/logs/version_0/metrics.csv").read_text()
        assert "critic.layers.4.weight" in read_checkpoint(Path("runs/my-gan/protogan/last.ckpt"))["state_dict"]


def test_a_researchers_own_data_set_runs_as_the_page_shows(workspace, run, capsys):
    page = (samples.ROOT / "docs/data-sets.md").read_text()
    for name, code in re.findall(r"(?ms)^```\w+\n# (survey\.\w+)\n(.*?)^```", page):
        Path(name).write_text(code)
    names = ["cardinal", "blue jay", *(f"bird {letter}" for letter in "abcdefgh")]
    pairs = zip(sorted(Path("captioned").iterdir()), names, strict=True)
    rows = [f"{file},{name},a {folder.name}" for folder, name in pairs for file in sorted(folder.glob("*.png"))]
    Path("birds.csv").write_text("\n".join(["file,species,caption", *rows]))
    lines = re.findall(r"(?m)^python cli.py .*survey.yaml.*", page)
    assert [line.split()[2] for line in lines] == ["evaluate", "teach", "extract", "pipeline"]
    for line in lines:
        run_line(line, run, workspace, capsys)
    assert Classifier.load("model").classes_.tolist() == sorted(names)
    assert FeatureSet.load(Path("birds.npz")).novel.sum() == 14
    assert {row["way"] for row in samples.results_of(Path("runs/survey"))} == {2}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (heading and f"# {heading.replace('-', ' ')}\n" not in target.read_text().lower()):
            broken.append((path, heading))
    assert not broken
