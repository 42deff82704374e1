import pytest

import cli
from tests.media.drawing import BLUE, RED, plain
from tests.samples import encoded, write


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory, encoder):
    """Tells red from blue."""
    root = tmp_path_factory.mktemp("colours")
    for name, colour in (("red", RED), ("blue", BLUE)):
        for shade in range(3):
            picture = plain(tuple(value + 8 * shade for value in colour))
            write(root / "photos" / name / f"{shade}.png", encoded(picture, "PNG"))
    assert cli.main(["teach", str(root / "photos"), "--out", str(root / "model"), "--backbone", str(encoder)]) == 0
    return root / "model"


@pytest.fixture
def accuracy(run, encoder, tmp_path):
    """Teach three files per class, as `draw(label, seed)` gives their bytes, and score three others."""

    def teach_and_score(labels, draw, suffix):
        for seed in range(6):
            for label in labels:
                write(tmp_path / ("taught" if seed < 3 else "new") / label / f"{seed}{suffix}", draw(label, seed))
        run("teach", tmp_path / "taught", "--out", tmp_path / "model", "--backbone", encoder)
        answers = run("classify", tmp_path / "model", tmp_path / "new", "--json").lines()
        assert len(answers) == 3 * len(labels)
        return sum(f"/{answer['label']}/" in answer["path"] for answer in answers) / len(answers)

    return teach_and_score
