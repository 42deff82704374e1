import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.nn import functional as F

from fewforge.backbones.families import IMAGE_TEXT_FAMILIES, SENTENCE_FAMILIES
from fewforge.backbones.hub import fetch
from fewforge.backbones.text import encode_captions, text_revision
from fewforge.errors import InputError
from tests.backbones.tiny import (
    TEXT,
    TEXTS,
    VISION,
    assert_same_directions,
    saved_model,
    saved_tokenizer,
    vectors_of,
    write_json,
)

DECODER = {"num_key_value_heads": 1, "head_dim": 8}
SETTINGS = {
    **dict.fromkeys(("qwen2", "qwen3", "gemma3_text"), TEXT | DECODER),
    "distilbert": TEXT | {"hidden_dim": 24},
    "modernbert": TEXT | {"cls_token_id": 2, "sep_token_id": 12},
    "t5": {"vocab_size": TEXT["vocab_size"], "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2},
}
# The pooling modes that sentence-transformers documents, for the (T, W) tokens of one text without padding.
POOLINGS = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.amax(0),
    "mean": lambda tokens: tokens.mean(0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
    "weightedmean": lambda tokens: F.normalize(torch.arange(1.0, len(tokens) + 1), p=1, dim=0) @ tokens,
    "lasttoken": lambda tokens: tokens[-1],
}


def sentence_model(folder, kind="bert", loader="AutoModel", **tokenizer_options):
    """Returns a function that gives the library's vectors, each text on its own."""
    network = saved_model(folder, kind, SETTINGS.get(kind, TEXT), "T5EncoderModel" if kind == "t5" else loader)
    network = network if loader == "AutoModel" else network.base_model
    saved_tokenizer(folder, **tokenizer_options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def vectors(*modes, texts=TEXTS, **options):
        outputs = [network(tokenizer(text, return_tensors="pt", **options).input_ids)[0][0] for text in texts]
        return torch.stack([torch.cat([POOLINGS[mode](tokens) for mode in modes]) for tokens in outputs])

    return vectors


def write_modules(folder, *later, **pooling):
    modules = [("Transformer", ""), *((kind, f"{at}_{kind}") for at, kind in enumerate(("Pooling", *later), 1))]
    entries = [
        {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for at, (kind, path) in enumerate(modules)
    ]
    write_json(folder / "modules.json", entries)
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 16, **pooling})


def write_dense(folder, activation="torch.nn.modules.activation.Tanh"):
    layer = torch.nn.Linear(16, 6).requires_grad_(False)
    write_json(folder / "config.json", {"in_features": 16, "out_features": 6, "activation_function": activation})
    save_file({"linear.weight": layer.weight, "linear.bias": layer.bias}, folder / "model.safetensors")
    return layer


@pytest.mark.parametrize("kind", SENTENCE_FAMILIES)
def test_each_sentence_family_gives_its_librarys_vectors(kind, tmp_path):
    expected = sentence_model(tmp_path, kind)("mean")
    assert_same_directions(vectors_of(tmp_path), expected)
    assert vectors_of(tmp_path, ["bird " * 300]).isfinite().all()


@pytest.mark.parametrize("kind", IMAGE_TEXT_FAMILIES)
def test_each_image_text_family_gives_its_librarys_vectors(kind, tmp_path):
    """The width of the projection is stated only at the top of the config. SigLIP 2's tokenizer keeps capitals."""
    network = saved_model(tmp_path, kind, {"vision_config": VISION, "text_config": TEXT, "projection_dim": 12})
    tokenizer = saved_tokenizer(tmp_path)
    if kind == "siglip":
        lower = [text.lower() for text in TEXTS]
        tokens = {"input_ids": tokenizer(lower, padding="max_length", max_length=16, return_tensors="pt").input_ids}
    else:
        tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert_same_directions(vectors_of(tmp_path), network.get_text_features(**tokens).pooler_output)


@pytest.mark.parametrize(("kind", "side"), [("bert", "right"), ("modernbert", "left")])
@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        *(({"pooling_mode": mode}, [mode]) for mode in POOLINGS),
        ({"pooling_mode": ["weightedmean", "mean_sqrt_len_tokens"]}, ["weightedmean", "mean_sqrt_len_tokens"]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ["cls"]),
        ({"pooling_mode_lasttoken": True}, ["lasttoken"]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ["max", "mean"]),
    ],
)
def test_pooling_modes(kind, side, pooling, modes, tmp_path):
    vectors = sentence_model(tmp_path, kind, padding_side=side)
    write_modules(tmp_path, "Normalize", **pooling)
    assert_same_directions(vectors_of(tmp_path), vectors(*modes))


def test_a_causal_model_without_pooling_settings_gives_its_last_token(tmp_path):
    vectors = sentence_model(tmp_path, "qwen3", "AutoModelForCausalLM")
    assert_same_directions(vectors_of(tmp_path), vectors("lasttoken"))


def test_a_dense_layer_follows_the_pooling(tmp_path):
    vectors = sentence_model(tmp_path)
    write_modules(tmp_path, "Dense", "Normalize", pooling_mode="mean")
    layer = write_dense(tmp_path / "2_Dense")
    assert_same_directions(vectors_of(tmp_path), layer(vectors("mean")).tanh())


def test_the_default_prompt_lower_case_and_length(tmp_path):
    vectors = sentence_model(tmp_path)
    write_modules(tmp_path, pooling_mode="mean")
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 7, "do_lower_case": True})
    whole = {"prompts": {"query": "small "}, "default_prompt_name": "query", "truncate_dim": 8}
    write_json(tmp_path / "config_sentence_transformers.json", whole)
    texts = [f"small {text.lower()}" for text in TEXTS]
    assert_same_directions(vectors_of(tmp_path), vectors("mean", texts=texts, truncation=True, max_length=7)[:, :8])


def test_steps_that_cannot_be_followed_are_named(tmp_path):
    sentence_model(tmp_path)
    write_dense(tmp_path / "2_Dense", "torch.nn.Softsign")
    for later, mode, cause in [
        (["LSTM"], "mean", "LSTM"),
        ([], "median", "median"),
        (["Dense"], "mean", "Softsign"),
        (["Normalize", "Dense"], "mean", "3_Dense"),
    ]:
        write_modules(tmp_path, *later, pooling_mode=mode)
        with pytest.raises(InputError, match=cause):
            vectors_of(tmp_path)


@pytest.mark.parametrize(
    ("config", "cause"),
    [({"model_type": "gpt2"}, "type gpt2"), ({"model_type": "bert", "auto_map": {"AutoModel": "a.B"}}, "its own")],
)
def test_other_text_models_are_refused_by_name(config, cause, tmp_path):
    write_json(tmp_path / "config.json", config)
    with pytest.raises(InputError, match=cause):
        vectors_of(tmp_path)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    saved_model(tmp_path, "bert", TEXT)
    with pytest.raises(InputError, match="no tokenizer files"):
        vectors_of(tmp_path)


def test_vectors_of_other_steps_are_neither_mixed_in_nor_served_from_the_cache(tmp_path):
    vectors, name = sentence_model(tmp_path), str(tmp_path)
    write_modules(tmp_path, pooling_mode_mean_tokens=True)
    plain = text_revision(name)
    assert_same_directions(encode_captions(name, [TEXTS], plain)[0], vectors("mean"))
    write_modules(tmp_path, "Dense", pooling_mode_mean_tokens=True)
    layer = write_dense(tmp_path / "2_Dense")
    assert fetch(name).revision == plain
    with pytest.raises(InputError, match="no longer gives the text vectors"):
        encode_captions(name, [TEXTS], plain)
    assert_same_directions(encode_captions(name, [TEXTS], text_revision(name))[0], layer(vectors("mean")).tanh())
