"""The commands by job, each with the usage and the examples that its help shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Command:
    """`usage` and each example are the words after the command's name. An example's key says what it does."""

    job: str
    usage: str
    examples: dict[str, str]


SAVED_CONFIG = "--config runs/one/tcgan/config.yaml"
STAGE_USAGE = "--config FILE [--KEY VALUE ...]"

LIGHTNING_COMMANDS = {
    "fit": Command(
        "train one stage from a config",
        STAGE_USAGE,
        {
            "Train the text-conditioned GAN on a feature file": "--config configs/image-folder/tcgan.yaml "
            "--data.path birds.npz --data.validation_classes 2 --out runs/one",
            "Train it again for more epochs": f"{SAVED_CONFIG} --trainer.max_epochs 200",
        },
    ),
    "validate": Command(
        "score one stage on held-out base classes", STAGE_USAGE, {"Score a stage that `fit` trained": SAVED_CONFIG}
    ),
    "test": Command(
        "score one stage on the novel classes",
        STAGE_USAGE,
        {
            "Score a stage that `fit` trained": SAVED_CONFIG,
            "Score one checkpoint": f"{SAVED_CONFIG} --ckpt_path runs/one/tcgan/last.ckpt",
        },
    ),
    "predict": Command(
        "write one stage's outputs for the novel classes",
        STAGE_USAGE,
        {"Write runs/one/tcgan/predictions.npz": SAVED_CONFIG},
    ),
}
GROUPS = {
    "teach a model and use it": {
        "teach": Command(
            "turn class folders into a saved model",
            "[FOLDER] --out MODEL",
            {
                "Learn one class from each sub-folder of photos": "photos --out model",
                "Add examples or classes to that model": "more-photos --from model --out model",
                "Start from the names of the classes alone": '--classes "lemon,lime" --out model',
            },
        ),
        "classify": Command(
            "label files or folders with a saved model",
            "MODEL PATH [PATH ...]",
            {
                "Label each file in the folder new": "model new",
                "Copy them into class folders, with doubtful ones apart": "model new --sort-into sorted "
                "--min-probability 0.8",
                "Turn a long video into labelled time ranges": "model walk.mp4 --window 2 --segments",
            },
        ),
        "score": Command(
            "measure a saved model on labelled folders",
            "MODEL [FOLDER]",
            {
                "Measure it on files that it was not taught": "model labelled",
                "See its mistakes as pictures": "model labelled --html score.html --examples photos",
            },
        ),
    },
    "improve the labels": {
        "check": Command(
            "find likely wrong labels, copies and outliers",
            "[FOLDER]",
            {"List them": "photos", "See them as pictures": "photos --html check.html"},
        ),
        "suggest": Command(
            "choose the unlabelled files most worth labelling next",
            "MODEL PATH [PATH ...]",
            {"Copy ten files into folders named by the model's guess": "model new --count 10 --copy-to round-1"},
        ),
    },
    "ship a model": {
        "export": Command(
            "write one ONNX file, or a folder that needs no connection",
            "MODEL [--onnx FILE] [--bundle DIR]",
            {
                "Run without torch": "model --onnx model.onnx",
                "Run without a connection": "model --bundle model-offline",
            },
        ),
        "info": Command(
            "say what a model or a feature file holds, and what made it",
            "MODEL",
            {"Describe a model": "model", "Describe a feature file to another program": "birds.npz --json"},
        ),
    },
    "work with features": {
        "extract": Command(
            "turn images or videos into a feature file",
            "[FOLDER] --out FILE.npz",
            {
                "Encode class folders": "photos --out birds.npz",
                "Encode unlabelled files for a model": "new --unlabelled --backbone model --out pile.npz",
            },
        ),
        "evaluate": Command(
            "score a method beside its baseline on a feature file",
            "FILE",
            {
                "Score episodes of five classes with one example each": "birds.npz --way 5 --shot 1",
                "Score seen and novel classes together": "clips.npz --generalized --shot 5",
            },
        ),
    },
    "run experiments": {
        "demo": Command(
            "run everything on pictures and clips drawn on the spot",
            "[--out DIR]",
            {"Write the data, both papers' results and a model": "--out runs/demo"},
        ),
        "download": Command(
            "fetch, check and unpack a data set",
            "DATASET",
            {
                "Fetch CUB-200 into data/cub": "cub",
                "Unpack an archive that you have": "hmdb51 --archive hmdb51_org.rar",
            },
        ),
        "pipeline": Command(
            "run all stages of an experiment",
            "EXPERIMENT --data PATH --out DIR [--KEY VALUE ...]",
            {
                "Try the image paper on your captioned class folders": "image-folder --data captioned "
                "--out runs/mine --quick",
                "Change a setting of one stage": "video-folder --data clips.npz --out runs/clips "
                "--protogan.trainer.max_epochs 50",
            },
        ),
        "reproduce": Command(
            "make the tables and figures of both papers",
            "TARGET [--KEY VALUE ...]",
            {
                "Make all that the data sets in data allow": "all --data data",
                "Make one table, with shortened training": "protogan-table-2 --quick",
            },
        ),
        "dashboard": Command(
            "create the W&B dashboard", "--entity NAME", {"Create it in a team's project": "--entity my-team"}
        ),
    },
    "run one stage through LightningCLI": LIGHTNING_COMMANDS,
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
FIRST_STEPS = ("teach", "classify")


def overview() -> str:
    """The body of `fewforge --help`."""
    groups = [
        "\n".join([f"{title}:", *(f"  {name:<10} {command.job}" for name, command in group.items())])
        for title, group in GROUPS.items()
    ]
    return "\n\n".join([*groups, "\n".join(["to start:", *(example_lines(name)[0] for name in FIRST_STEPS)])])


def usage_of(name: str) -> str:
    return f"fewforge {name} {COMMANDS[name].usage} [flags]"


def examples_of(name: str) -> str:
    return "\n".join(["examples:", *example_lines(name)])


def example_lines(name: str) -> list[str]:
    return [f"  # {purpose}\n  fewforge {name} {words}" for purpose, words in COMMANDS[name].examples.items()]
