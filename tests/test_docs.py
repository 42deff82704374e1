"""Runs the commands and code that the docs show, on small synthetic folders and with small backbones."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import cli
from fewforge import Classifier, backbones
from fewforge.media.synthetic import draw_clips, draw_images, kinds, write_video
from tests import samples

PAGES = [samples.ROOT / "README.md", *sorted(samples.ROOT.glob("docs/*.md"))]
NEED_THE_NETWORK = ("download", "dashboard")


@pytest.fixture
def workspace(tmp_path, monkeypatch, run, tiny_dino, tiny_siglip, clip_features):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    pair = f"{tiny_dino}+{tiny_siglip}"
    monkeypatch.setattr(backbones, "DEFAULT_BACKBONE", pair)
    monkeypatch.setattr(Classifier.__init__, "__defaults__", (pair, "auto", 0))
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


def blocks(page):
    return re.findall(r"(?ms)^```(bash|python|yaml)\n(.*?)^```", page.read_text())


def run_line(line, run, backbone, capsys):
    words = shlex.split(line, comments=True)
    if words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=samples.ROOT, check=True, capture_output=True)
    elif words[0] in ("mkdir", "cp"):
        subprocess.run(words, check=True)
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


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_what_a_page_shows_runs(page, workspace, run, capsys):
    if page.name == "labelling.md":  # The pictures of the demo's last step.
        draw_images(Path("runs/demo/data/examples"), kinds(72)[68:], each=3, seed=1, captions=False)
        draw_images(Path("runs/demo/data/unseen"), kinds(72)[68:], each=10, seed=2, captions=False)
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
    if page.name == "methods.md":
        assert {"jitter", "gaussian"} < {row["method"] for row in samples.results_of(Path("runs/clips"))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for path, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (heading and f"# {heading.replace('-', ' ')}\n" not in target.read_text().lower()):
            broken.append((path, heading))
    assert not broken
