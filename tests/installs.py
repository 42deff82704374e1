"""`make installs`: a wheel, a git URL and the lowest allowed versions, each installed and used outside the checkout.

It installs what is committed, and needs a package index.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fewforge.media.synthetic import draw_images, kinds
from tests import samples
from tests.backbones import tiny
from tests.backbones.test_int8 import SETTINGS

EXTRAS = "heic,onnx,timm,wandb"


def run(*words, cwd):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment["FEWFORGE_CACHE"] = str(cwd / "cache")
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))}\n{done.stdout}{done.stderr}")
    return done.stdout


def new_environment(root, name):
    run(sys.executable, "-m", "venv", name, cwd=root)
    return root / name / "bin"


def write_inputs(root):
    draw_images(root / "photos", kinds(3), each=4, captions=False)
    draw_images(root / "captioned", kinds(10), each=8)
    samples.clip_features().save(root / "clips.npz")
    tiny.saved_model(root / "network", "siglip", SETTINGS["siglip"])  # It is wide enough for int8.
    tiny.write_json(root / "network/preprocessor_config.json", {"size": 32})
    tiny.saved_tokenizer(root / "network")


def use(root, programs, name):
    def fewforge(*words):
        return run(programs / "fewforge", *words, cwd=out)

    (out := root / f"with {name}").mkdir()
    fewforge("teach", root / "photos", "--backbone", root / "network", "--out=model")
    assert len(fewforge("classify", "model", root / "photos", "--json", "--html=page.html").splitlines()) == 12
    fewforge("export", "model", "--onnx=model.onnx")
    fewforge("export", "model", "--bundle=bundle")
    fewforge(*samples.image_pipeline(root / "captioned", "images"))
    fewforge(*samples.video_pipeline(root / "clips.npz", "videos", "--runs=1"))
    assert all((out / file).is_file() for file in ("model.onnx", "images/report.html", "videos/report.html"))
    print(f"{name}: {fewforge('--version').strip()} taught, classified, exported and ran both pipelines.", flush=True)


def newest(root):
    programs = new_environment(root, "newest")
    run(programs / "pip", "wheel", "--no-deps", "./clone", cwd=root)
    run(programs / "pip", "install", f"{next(root.glob('fewforge-*.whl'))}[onnx]", cwd=root)
    use(root, programs, "a wheel")
    run(programs / "pip", "uninstall", "--yes", "fewforge", cwd=root)
    run(programs / "pip", "install", f"git+{samples.ROOT.as_uri()}", cwd=root)
    use(root, programs, "a git URL")


def lowest(root):
    programs = new_environment(root, "lowest")
    run(programs / "pip", "install", "uv", cwd=root)
    install = [programs / "uv", "pip", "install", "--python", programs / "python"]
    extras = [f"--extra={extra}" for extra in EXTRAS.split(",")]
    run(*install, "--resolution=lowest-direct", "--requirement=clone/pyproject.toml", *extras, cwd=root)
    run(*install, "--no-deps", "./clone", cwd=root)
    use(root, programs, "the lowest versions")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("newest", "lowest"))
    only = parser.parse_args().only
    for install in (install for install in (newest, lowest) if only in (None, install.__name__)):
        with tempfile.TemporaryDirectory() as folder:
            run("git", "clone", samples.ROOT, "clone", cwd=Path(folder))
            write_inputs(Path(folder))
            install(Path(folder))


if __name__ == "__main__":
    main()
