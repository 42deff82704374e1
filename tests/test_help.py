"""What `--help` shows, and that the commands take the examples that it gives."""

import importlib
import re
import shlex
from pathlib import Path

import pytest

import cli
from commands import pipeline
from commands.catalogue import COMMANDS, GROUPS, LIGHTNING_COMMANDS
from commands.runner.saved_config import config_text
from commands.stage import StageCommand
from tests import samples


@pytest.fixture
def help_of(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)

    def shown(*words):
        with pytest.raises(SystemExit) as stop:
            cli.main([*words, "--help"])
        assert stop.value.code == 0
        return capsys.readouterr().out

    return shown


def examples_in(text, name):
    examples = [shlex.split(line)[2:] for line in text.splitlines() if line.startswith(f"  fewforge {name} ")]
    assert examples and len(examples) == len(COMMANDS[name].examples)
    return examples


def test_the_overview_lists_every_command_under_its_job(help_of):
    sections = dict(re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", help_of()))
    listed = {title: [line.split()[0] for line in sections[title].splitlines()] for title in GROUPS}
    assert listed == {title: list(group) for title, group in GROUPS.items()}
    assert "fewforge teach photos --out model" in sections["to start"]


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - LIGHTNING_COMMANDS.keys()))
def test_each_flag_has_a_job_and_each_example_parses(name, help_of):
    text, command = help_of(name), importlib.import_module(f"commands.{name}")
    assert not re.search(r"(?m)^(options|positional arguments):", text)
    assert not re.search(r"(?m)^  (?!#|fewforge)\S+( \S+)*\n(?!   )", text), "a flag has no explanation"
    Path("photos").mkdir()
    for words in examples_in(text, name):
        parsed = command.parse(words)
        if name == "reproduce":  # Its further words are a pipeline's.
            parsed = pipeline.parse(["ucf101", "--data=clips.npz", "--out=runs", *parsed[1]])
        if name in ("pipeline", "reproduce"):
            experiment = pipeline.experiment_of(*parsed)
            if parsed[1]:  # Only the stages can tell whether they have a further key.
                assert pipeline.parse_stages(experiment)[-1].config.is_classifier


def test_the_examples_of_single_stages_parse(help_of):
    Path("configs").symlink_to(samples.ROOT / "configs")
    for name in LIGHTNING_COMMANDS:
        text = help_of(name)
        assert text.startswith(f"usage: fewforge {name} --config FILE") and "--trainer.max_epochs" in text
        for words in examples_in(text, name):
            config = StageCommand([name, *words])
            assert (config.subcommand, config.folder) == (name, Path("runs/one/tcgan"))
            samples.write(config.folder / "config.yaml", config_text(config.plain).encode())


def test_a_wrong_flag_points_to_the_help(capsys):
    with pytest.raises(SystemExit) as stop:
        cli.main(["info", "model", "--jsno"])
    assert stop.value.code == 2 and "Run `fewforge info --help`" in capsys.readouterr().err
