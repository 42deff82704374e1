import codecs

import pytest
import yaml

from commands.runner.experiments import Experiment
from fewforge.errors import InputError
from fewforge.evaluation.split_files import read_class_list
from fewforge.media.folders import read_class_folders
from fewforge.utils.files import read_text
from tests.samples import ROOT, write

MARKS = {"utf-8": codecs.BOM_UTF8, "utf-16-le": codecs.BOM_UTF16_LE, "utf-16-be": codecs.BOM_UTF16_BE}


@pytest.fixture(params=MARKS)
def notepad(request):
    return lambda path, text: write(path, MARKS[request.param] + text.replace("\n", "\r\n").encode(request.param))


def test_captions_tables_and_lists_as_notepad_saves_them(tmp_path, notepad):
    write(tmp_path / "x/a.png", b"")
    notepad(tmp_path / "x/a.txt", "crème\n猫\n")
    notepad(tmp_path / "x/description.txt", "brûlée\n")
    notepad(tmp_path / "metadata.csv", "file_name\tgroup\nx/a.png\tété\n")
    folders = read_class_folders(tmp_path)
    assert [(item.captions, item.group) for item in folders.items] == [(("crème", "猫"), "été")]
    assert folders.descriptions == {"x": "brûlée"} and read_class_list(tmp_path / "x/a.txt") == ["crème", "猫"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32", "utf-16-le"])
def test_other_encodings_are_refused_by_name(tmp_path, encoding):
    with pytest.raises(InputError, match=r"a\.txt is not UTF-8"):
        read_text(write(tmp_path / "a.txt", ("café" if encoding == "cp1252" else "cafe").encode(encoding)))


def test_a_number_of_runs_in_quotes_is_lowered_for_a_quick_run(tmp_path):
    write(tmp_path / "classifier.yaml", 'data: {init_args: {runs: "20"}}')
    assert "--data.runs=2" in Experiment(str(tmp_path), [], quick=True).arguments("classifier", ())


def save_configs(folder, save):
    for name in ("encoder.yaml", "data.yaml"):
        save(folder / name, "# café\n" + (ROOT / "configs/cub" / name).read_text().replace("runs/cub", "runs/été"))
    return folder / "encoder.yaml"


def test_a_config_and_the_one_that_it_names_as_notepad_saves_them(run, capsys, tmp_path, notepad):
    with pytest.raises(SystemExit):
        run("fit", "--config", save_configs(tmp_path, notepad), "--print_config")
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["out"] == "runs/été" and config["data"]["init_args"]["layout"] == "cub"


@pytest.mark.parametrize("name", ["encoder.yaml", "data.yaml"])
def test_a_config_in_an_old_code_page_is_refused_by_name(run, tmp_path, name):
    config = save_configs(
        tmp_path, lambda path, text: write(path, text.encode("cp1252" if path.name == name else "utf-8"))
    )
    assert f"{name} is not UTF-8" in run("fit", "--config", config, status=2).err
