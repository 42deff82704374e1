"""The pages of `classify`, `suggest`, `score` and `check`, in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

from fewforge.features import FeatureSet
from fewforge.media.synthetic import write_video
from fewforge.model.reading import Place
from fewforge.reports import gallery
from fewforge.reports.gallery import Card, Gallery, Section
from fewforge.utils.versions import package_version
from tests import samples
from tests.model.conftest import tinted_picture
from tests.samples import encoded, write

HOSTILE = "<img src=x onerror=top.ran=1>\"'&{{7}}"
# Each page gets a frame of its own, so that one browser serves them all.
PROBE = """<script>onload = async () => {
  const pages = await Promise.all([...document.querySelectorAll("iframe")].map(async ({contentWindow: page}) => {
    const all = query => [...page.document.querySelectorAll(query)];
    const styled = all("[role=img]").map(one => page.getComputedStyle(one).backgroundImage.slice(5, -2));
    const shapes = sources => Promise.all(sources.map(src => new Promise(done => Object.assign(new Image(), {
      onload() { done(this.naturalWidth / this.naturalHeight) }, onerror() { done(0) }, src}))));
    return {pictures: await shapes(all("img").map(one => one.src)), beside: await shapes(styled),
      text: page.document.body.textContent, ran: !!top.ran,
      fetched: page.performance.getEntriesByType("resource").length,
      fits: page.document.documentElement.scrollWidth <= page.innerWidth};
  }));
  document.body.textContent = encodeURIComponent(JSON.stringify(pages));
}</script>"""


def in_browser(pages, folder):
    """What each page shows on a phone's narrow screen, away from the files that it is about."""
    frames = "".join(f'<iframe width="400" srcdoc="{html.escape(page.read_text())}"></iframe>' for page in pages)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-quic"]
    flags += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND", "--virtual-time-budget=20000"]
    flags += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0), "--dump-dom"]
    index = write(folder / "index.html", f'<!doctype html><meta charset="utf-8">{PROBE}<body>{frames}')
    shown = subprocess.run(["chromium", *flags, index.as_uri()], capture_output=True, text=True, timeout=120).stdout
    return json.loads(unquote(re.search("<body>(.*)</body>", shown)[1]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_pages_in_a_browser(run, encoder, tmp_path):
    photos, new, model = tmp_path / "photos", tmp_path / "new", tmp_path / "model"
    for colour, name in (("red", HOSTILE), ("blue", "plain")):
        for seed in range(5):
            write(photos / name / f"{seed}{HOSTILE}.png", encoded(tinted_picture(colour, seed), "PNG"))
    run("teach", photos, "--out", model, "--backbone", encoder)
    write(new / "plain" / f"{HOSTILE}.png", encoded(tinted_picture("red", 9), "PNG"))
    write_video(new / "plain/clip.mp4", [tinted_picture("red", 8)] * 20)
    shutil.copy(photos / f"plain/0{HOSTILE}.png", photos / HOSTILE / "twin.png")
    pages = [tmp_path / f"{name}.html" for name in ("classify", "suggest", "score", "windows", "check")]
    for page in pages[:3]:
        run(page.stem, model, new, "--html", page, "--examples", photos)
    run("classify", model, new / "plain/clip.mp4", "--window=1", "--html", pages[3])
    run("check", photos, "--backbone", encoder, "--html", pages[4])
    assert not any(str(tmp_path.parent) in page.read_text() for page in pages)

    *answers, windows, check = shown = in_browser(pages, tmp_path / "alone")
    assert all(page["fits"] and not page["ran"] and not page["fetched"] and HOSTILE in page["text"] for page in shown)
    for page in answers:
        assert sorted(map(round, page["pictures"])) == [1, 4] and page["beside"] == [1] * 6
        assert f"plain/{HOSTILE}.png" in page["text"]
    assert list(map(round, windows["pictures"])) == [4, 4] and "1 to 2 s" in windows["text"]
    assert check["pictures"] == [1, 1] and check["beside"] == [1] * 7 and "Perhaps plain" in check["text"]


def test_a_page_holds_a_limited_number_of_cards_and_small_sections_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(gallery, "MOST_CARDS", 50)
    page = Gallery("title", "", [(name, Section(name)) for name in ("large", "small")])
    for number in range(1000):
        page.add("large" if number % 100 else "small", Card(Place("", f"file {number};"), "", rank=-number))
        assert sum(len(section.cards) for section in page.sections.values()) <= 100
    page.write(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    assert sorted(map(int, re.findall(r"file (\d+);", text))) == [*range(0, 1000, 100), *range(960, 1000)]
    assert "Only the first 40" in text


def test_a_page_never_takes_the_place_of_a_picture(run, tmp_path):
    picture = write(tmp_path / "a.png", b"mine")
    with pytest.raises(SystemExit, match="2"):
        run("classify", tmp_path, "--html", picture, picture)
    assert picture.read_bytes() == b"mine"


def test_a_feature_file_gives_away_no_path_and_leads_to_no_other_file(run, tmp_path):
    secret = write(tmp_path / "private/secret.png", encoded(samples.picture(), "PNG"))
    FeatureSet.from_arrays([[0, 1], [1, 0]], ["a", "b"], ids=[str(secret), "../private/secret.png"]).save(
        rows := tmp_path / "rows.npz"
    )
    run("teach", rows, "--out", model := tmp_path / "model")
    run("classify", model, rows, "--html", tmp_path / "page.html", "--files", model)
    text = (tmp_path / "page.html").read_text()
    assert "secret.png" in text and "private" not in text and "<img" not in text


def test_version(run):
    assert run("--version").out == f"fewforge {package_version()}\n" and re.match(r"\d+\.\d+", package_version())
