"""Thresholds, the one-class detector, and `score`'s figures."""

import csv
import shutil

import numpy as np
import pytest
from sklearn import metrics

from fewforge import Classifier
from fewforge.errors import InputError
from fewforge.features import FeatureSet
from fewforge.model.rules import Rule

RNG = np.random.default_rng(0)
NAMES = np.array(["a=b", "cracked", "good", "other"])
Y = np.repeat([0, 1, 2, 3], [30, 20, 60, 25])
X = RNG.normal(size=(4, 24))[Y] + 1.6 * RNG.normal(size=(len(Y), 24))
SHOTS, KNOWN = np.r_[0:5, 30:35, 50:55], Y < 3


@pytest.fixture
def saved(tmp_path):
    Classifier(None).teach(X[SHOTS], NAMES[Y[SHOTS]]).save(tmp_path / "model")
    FeatureSet.from_arrays(X[KNOWN], NAMES[Y[KNOWN]]).save(tmp_path / "known.npz")
    FeatureSet.from_arrays(X, NAMES[Y]).save(tmp_path / "all.npz")
    return tmp_path / "model", tmp_path / "known.npz", tmp_path / "all.npz"


@pytest.mark.parametrize(
    ("rule", "answer"),
    [
        (Rule(), "a"),
        (Rule(min_probability=0.6), "a"),
        (Rule(min_probability=0.61), None),
        (Rule(thresholds={"c": 0.1}), "c"),
        (Rule(thresholds={"c": 0.1}, min_probability=0.9), "c"),
        (Rule(thresholds={"c": 0.11}), "a"),
        (Rule(thresholds={"b": 0.2, "c": 0.1}), "b"),
        (Rule(thresholds={"a": 0.7}), "b"),
        (Rule(thresholds={"a": 0.7}, min_probability=0.5), None),
        (Rule(thresholds=dict.fromkeys("abc", 0.7)), None),
    ],
)
def test_a_rule_decides(rule, answer):
    decisions = rule.decide(list("abc"), np.array([[0.6, 0.3, 0.1]]), None)
    assert (None if decisions.unsure(rule.min_probability)[0] else "abc"[decisions.columns[0]]) == answer


def test_the_command_and_python_apply_the_same_rule(run, saved):
    model, rows, _ = saved
    flags = ("--min-probability", "0.7", "--threshold", "a=b=20%")
    lines, loaded = run("classify", model, rows, "--json", *flags).lines(), Classifier.load(model)
    shares = loaded.predict_proba(X[KNOWN])
    expected = ["a=b" if own[0] >= 0.2 else NAMES[own.argmax()] if own.max() >= 0.7 else None for own in shares]
    assert None in expected and any(0.2 <= own[0] < own.max() for own in shares)
    assert [line["label"] for line in lines] == expected
    assert loaded.predict(X[KNOWN], min_probability=0.7, thresholds={"a=b": 0.2}).tolist() == expected
    table = list(csv.DictReader(run("classify", model, rows, "--csv", "--top=2", *flags).out.splitlines()))
    assert [row["reason"] for row in table] == ["" if label else "unsure" for label in expected]
    assert all(row["label"] != row["label_2"] for row in table)
    assert run("classify", model, rows, *flags).out.count("unsure") == expected.count(None)
    assert "no class bent" in run("classify", model, rows, "--threshold=bent=0.2", status=2).err


@pytest.mark.parametrize(
    "flag", ["--min-probability=80", "--min-probability=0,8", "--min-probability=nan", "--threshold=0.2", "--link"]
)
def test_a_wrong_flag_is_refused(run, saved, flag):
    with pytest.raises(SystemExit, match="2"):
        run("classify", *saved[:2], flag)


def test_score_agrees_with_scikit_learn(run, saved):
    model, rows, _ = saved
    scored = run("score", model, rows, "--json", "--min-probability=0.65").json()
    truths, shares = NAMES[Y[KNOWN]], Classifier.load(model).predict_proba(X[KNOWN])
    answers = NAMES[shares.argmax(1)]
    assert scored["balanced_accuracy"] == pytest.approx(
        100 * metrics.balanced_accuracy_score(truths, answers), abs=0.05
    )
    assert scored["confusion"] == {
        "labels": list(NAMES[:3]),
        "matrix": metrics.confusion_matrix(truths, answers).tolist(),
    }
    for key, metric in (("precision", metrics.precision_score), ("recall", metrics.recall_score)):
        assert [own[key] for own in scored["classes"]] == pytest.approx(
            100 * metric(truths, answers, average=None), abs=0.05
        )
    (row,) = (own for own in scored["answered"] if own["min_probability"] == 0.65)
    kept = shares.max(1) >= 0.65
    assert [row["answered"], row["accuracy"]] == pytest.approx(
        [100 * kept.mean(), 100 * (truths == answers)[kept].mean()], abs=0.05
    )
    assert scored["accuracy"] < row["accuracy"] and scored["taught"] == 15
    assert all(
        words in run("score", model, rows).out for words in ("Confusion matrix", "Balanced accuracy", "precision")
    )


def test_score_with_reject_takes_untaught_classes(run, saved):
    model, _, rows = saved
    assert "--reject" in run("score", model, rows, status=2).err
    scored, answers = run("score", model, rows, "--json", "--reject").json(), Classifier.load(model).predict(X, True)
    assert scored["accuracy"] == pytest.approx(100 * np.mean(answers == np.where(KNOWN, NAMES[Y], np.array(None))))
    assert scored["confusion"]["labels"][-1] is None and scored["classes"][-1]["count"] == 25
    assert scored["answered"][0]["count"] == sum(answer is not None for answer in answers)


@pytest.mark.parametrize("shots", [5, 10, 80])
def test_a_detector_keeps_nine_in_ten_of_its_own(shots):
    kept = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        good = rng.normal(size=64) + rng.normal(size=(shots + 100, 64)) * rng.uniform(0.1, 1, 64)
        model = Classifier(None).teach(good[:shots], ["good"] * shots)
        kept.append(np.mean(model.predict(good[shots:]) == "good"))
    assert np.mean(kept) == pytest.approx(0.9, abs=0.06)


def test_a_detector_through_the_command_line(run, saved, tmp_path):
    FeatureSet.from_arrays(X[50:70], ["good"] * 20).save(tmp_path / "good.npz")
    model, rows = tmp_path / "detector", saved[2]
    assert "detector" in run("teach", tmp_path / "good.npz", "--out", model).out
    lines = run("classify", model, rows, "--json").lines()
    scores = np.array([line["probability"] for line in lines])
    assert [line["label"] for line in lines] == ["good" if score >= 0.5 else None for score in scores]
    assert [line["label"] for line in lines] == Classifier.load(model).predict(X).tolist()
    strict = run("classify", model, rows, "--json", "--threshold=good=0.8").lines()
    assert [line["label"] for line in strict] == ["good" if score >= 0.8 else None for score in scores]
    scored = run("score", model, rows, "--json").json()
    assert 85 < scored["auroc"] == pytest.approx(100 * metrics.roc_auc_score(Y == 2, scores), abs=0.1)
    assert scored["accuracy"] == pytest.approx(100 * Classifier.load(model).score(X, NAMES[Y]))
    assert len(run("suggest", model, rows, "--json", "--count=3").lines()) == 3
    run("teach", saved[1], "--from", model, "--out", model)
    assert None not in Classifier.load(model).predict(X).tolist()


def test_a_detector_of_pictures(run, tinted, encoder, tmp_path):
    shutil.copytree(tinted / "disc", tmp_path / "good/disc")
    run("teach", tmp_path / "good", "--out", tmp_path / "model", "--backbone", encoder)
    lines = run("classify", tmp_path / "model", tinted, "--json").lines()
    assert [line["label"] for line in lines] == ["disc"] * 8 + [None] * 16
    shutil.copytree(tinted, tmp_path / "outer/tinted")
    assert "holds the class" in run("teach", tmp_path / "outer", "--out", tmp_path / "m", "--backbone", encoder).out


def test_a_detector_is_strict_if_all_examples_look_alike():
    model = Classifier(None).teach(X[0] + 0.01 * X[1:11], ["good"] * 10, groups=["camera"] * 10)
    assert model.predict(np.stack([X[0] + 0.01 * X[12], X[0] + 0.2 * X[12]])).tolist() == ["good", None]


@pytest.mark.parametrize("shots", [X[:1], X[0] + 0.3 * X[1:3], X[:1] + 1e-4 * X[1:4]])
def test_a_detector_with_very_few_examples_still_answers(shots):
    model = Classifier(None).teach(shots, ["good"] * len(shots))
    assert model.predict(np.stack([shots[0], -shots[0]])).tolist() == ["good", None]
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict(shots, min_probability=80)
