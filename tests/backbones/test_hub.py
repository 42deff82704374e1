"""Downloads, against a loopback server that imitates the hub."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError

from fewforge.backbones import Backbone
from fewforge.backbones.hub import fetch
from fewforge.errors import InputError
from fewforge.utils.files import digest, file_digest
from tests import samples
from tests.backbones.test_text import sentence_model, write_modules
from tests.backbones.tiny import (
    SQUARE,
    VISION,
    assert_same,
    assert_same_directions,
    features_of,
    saved_model,
    saved_processor,
    vectors_of,
    write_json,
)

NAME, COMMIT = "someone/model", "a" * 40
WHAT_AUTOMODEL_READS = ("config.json", "model.safetensors")
TOKENIZER = ("tokenizer.json", "tokenizer_config.json")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        files = {
            file.relative_to(hub.folder).as_posix(): file.read_bytes()
            for file in hub.folder.rglob("*")
            if file.is_file()
        }
        if hub.error:
            self.reply(401, b"", hub.error)
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            self.reply(200, json.dumps(entries).encode())
        elif path.startswith("/api/"):
            self.reply(200, json.dumps({"id": NAME, "sha": hub.main}).encode())
        elif (content := files.get(path.split("/", 5)[-1])) is None:
            self.reply(404, b"", "EntryNotFound")
        else:
            self.reply(200, content)

    do_HEAD = do_GET

    def reply(self, status, content, error=None):
        self.send_response(status)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT if COMMIT in self.path else self.server.main)
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.main, server.error, server.requests = tmp_path / "served", COMMIT, None, []
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def download(*files):
    for file in files:
        hf_hub_download(NAME, file)


def serve_text_model(hub):
    vectors = sentence_model(hub.folder)
    write_modules(hub.folder, pooling_mode="max")
    return vectors("max")


def serve_image_model(hub, **options):
    saved_model(hub.folder, "dinov2", VISION, **options)
    saved_processor(hub.folder, "ViT", size=SQUARE)
    return features_of(hub.folder)


@pytest.mark.parametrize("present", [(), WHAT_AUTOMODEL_READS, WHAT_AUTOMODEL_READS + TOKENIZER])
def test_a_text_model_is_completed_and_then_needs_no_connection(hub, present):
    expected = serve_text_model(hub)
    download(*present)
    assert_same_directions(vectors_of(NAME), expected)
    hub.requests.clear()
    assert_same_directions(vectors_of(NAME), expected)
    assert not hub.requests


def test_an_image_model_is_completed_at_the_commit_that_is_there(hub):
    expected = serve_image_model(hub)
    download(*WHAT_AUTOMODEL_READS)
    hub.main = "b" * 40
    assert_same(features_of(NAME), expected)
    hub.requests.clear()
    assert Backbone(NAME).encoders[0].revision == COMMIT and not hub.requests


def test_missing_parts_of_the_weights_are_fetched(hub):
    expected = serve_image_model(hub, max_shard_size="10KB")
    first = min(hub.folder.glob("model-*")).name
    download("config.json", "preprocessor_config.json", "model.safetensors.index.json", first)
    assert_same(features_of(NAME), expected)


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("serve", "use", "present"),
    [
        (serve_image_model, features_of, WHAT_AUTOMODEL_READS),
        (serve_text_model, vectors_of, WHAT_AUTOMODEL_READS),
        (serve_text_model, vectors_of, WHAT_AUTOMODEL_READS + TOKENIZER),
    ],
)
def test_offline_a_partial_download_is_named(hub, go_offline, serve, use, present, listed):
    serve(hub)
    snapshot_download(NAME, allow_patterns=list(present)) if listed else download(*present)
    go_offline()
    with pytest.raises(InputError, match=f"{NAME} is only partly on this machine"):
        use(NAME)


def test_offline_an_image_model_needs_no_text_files(hub, go_offline):
    expected = serve_image_model(hub)
    write_json(hub.folder / "tokenizer.json", {})
    snapshot_download(NAME, ignore_patterns="tokenizer.json")
    go_offline()
    assert_same(features_of(NAME), expected)


def test_offline_a_text_model_that_is_known_to_have_no_pooling_works(hub, go_offline):
    vectors = sentence_model(hub.folder)
    download(*WHAT_AUTOMODEL_READS, *TOKENIZER)
    with pytest.raises(EntryNotFoundError):
        download("modules.json")
    go_offline()
    assert_same_directions(vectors_of(NAME), vectors("mean"))


@pytest.mark.parametrize(("error", "advice"), [("GatedRepo", "Accept its terms"), ("RepoNotFound", "is private")])
def test_a_model_that_needs_a_login_says_so(hub, error, advice):
    hub.error = error
    with pytest.raises(InputError, match=f"{NAME}.*{advice}.*hf auth login"):
        Backbone(NAME)


def test_a_refused_family_costs_no_download(hub):
    write_json(hub.folder / "config.json", {"model_type": "videomae"})
    samples.write(hub.folder / "model.safetensors", "weights")
    with pytest.raises(InputError, match="video transformer"):
        Backbone(NAME)
    assert not any("safetensors" in path for path in hub.requests)


def test_neither_code_nor_pickles_are_fetched(hub):
    write_json(hub.folder / "config.json", {"model_type": "vit"})
    for name in ("modeling.py", "pytorch_model.bin", "2_Dense/pytorch_model.bin"):
        samples.write(hub.folder / name, "code")
    with pytest.raises(InputError, match="save it as safetensors"):
        Backbone(NAME)
    assert not any(path.endswith((".py", ".bin")) for path in hub.requests)


def test_the_revision_of_a_folder_is_the_one_that_stored_models_know(tiny_siglip, tmp_path):
    folder = shutil.copytree(tiny_siglip, tmp_path / "model")
    files = sorted((*WHAT_AUTOMODEL_READS, *TOKENIZER, "preprocessor_config.json"))
    for name in ("processor_config.json", "modules.json", "sentence_bert_config.json"):
        write_json(folder / name, {})
    assert fetch(str(folder)).revision == digest([file_digest(folder / name) for name in files])
