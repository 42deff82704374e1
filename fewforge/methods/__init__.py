"""Few-shot methods: the built-in ones by their public names, and a researcher's own by class path or config."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from fewforge.errors import InputError
from fewforge.methods.base import Method
from fewforge.utils.plugins import Plugin, Recorded, Spec, class_path_of

PROTOTYPES = "fewforge.methods.prototypes.Prototypes"
LINEAR = "fewforge.methods.linear.Linear"
PROTO_LINEAR = "fewforge.methods.linear.ProtoLinear"
METHODS = {
    "image-only": Plugin(PROTOTYPES),
    "text-only": Plugin(PROTOTYPES, {"use_images": False}),
    "multimodal": Plugin(PROTOTYPES),
    "base": Plugin(LINEAR),
    "base-balanced": Plugin(LINEAR, {"balanced": True}),
    "heuristic-proto": Plugin(PROTO_LINEAR, {"condition": "heuristic"}),
    "sample-proto": Plugin(PROTO_LINEAR, {"condition": "sample"}),
    "learned-proto": Plugin(PROTO_LINEAR, {"condition": "learned"}),
    "anchored-proto": Plugin("fewforge.methods.anchored.AnchoredProto"),
    "base-offset": Plugin("fewforge.methods.anchored.OffsetLinear", {"balanced": True}),
    "auto": Plugin("fewforge.methods.auto.Auto"),
}
# The trained stage that a method cannot do without, and the one that it uses if there is one.
GENERATOR_OF = {
    "text-only": "tcgan",
    "multimodal": "tcgan",
    "heuristic-proto": "protogan",
    "learned-proto": "protogan",
    "anchored-proto": "protogan",
    "sample-proto": "protogan-sample",
}
OPTIONAL_GENERATOR_OF = {"auto": "contrastive"}
# Under this name, any method gets a trained stage of the user's choice as its `generator`.
OWN_STAGE = "stage"
# The arguments that a method's constructor gets if it has them.
OFFERED = ("seed", "generator", "generators", "pruned", "text_weight", "schedule")


def is_published(method: Any) -> bool:
    """Whether it is one of the papers' methods or a variant of one. They read no names, and weigh no generators."""
    return isinstance(method, str) and method in METHODS and method != "auto"


def method_record(method: Any) -> Spec:
    """The plain values that stand for a method in a model. Of an instance, only its class is known."""
    if isinstance(method, Recorded) or (isinstance(method, str) and method in METHODS):
        return method
    if isinstance(method, str | dict):
        return Plugin.named(method, "method", METHODS).record
    return {"class_path": class_path_of(type(method)), "instance": True}


def stage_of(method: Any) -> str | None:
    """The name of the stage whose generator a built-in method takes."""
    return (GENERATOR_OF | OPTIONAL_GENERATOR_OF).get(method) if isinstance(method, str) else None


def check_method(method: Spec, generators: Mapping[str, Any]) -> None:
    """Refuse an unknown method, a faulty class or config, and a method whose generator is missing."""
    plugin = Plugin.named(method, "method", METHODS)
    if not (isinstance(method, str) and method in METHODS):
        _check_kind(plugin.imported())
        plugin.check(OFFERED)
    elif method in GENERATOR_OF and GENERATOR_OF[method] not in generators:
        raise InputError(
            f"{method} needs a trained {GENERATOR_OF[method]}. Run `pipeline`, then give its model with --from."
        )


def make_method(
    method: Any, generators: Mapping[str, Any] | None = None, seed: int = 0, in_episodes: bool = False, **offered: Any
) -> Method:
    """Build a method from a name, a class path, a config or an instance.

    A generator of features serves as a method too. It feeds the multimodal prototype `in_episodes`, and the linear
    layer otherwise.

    Args:
        generators: Trained generators, under the names of their stages.
        offered: Further arguments, for a constructor that takes them.
    """
    generators = generators or {}
    offered = {"seed": seed, "generators": generators} | offered
    if isinstance(method, str | dict):
        if isinstance(method, dict) and method.get("instance"):
            raise InputError(
                f"The model's method was an instance of {method['class_path']}. Give it again as its method."
            )
        check_method(method, generators)
        offered = {"generator": generators.get(stage_of(method) or OWN_STAGE)} | offered
        built = Plugin.named(method, "method", METHODS).build(**offered)
    else:
        built = deepcopy(method)
    _check_kind(type(built))
    if isinstance(built, Method):
        return built
    return Plugin(PROTOTYPES if in_episodes else LINEAR).build(**offered | {"generator": built})


def _check_kind(kind: Any) -> None:
    if not (isinstance(kind, type) and (issubclass(kind, Method) or callable(getattr(kind, "generate", None)))):
        raise InputError(
            f"{getattr(kind, '__name__', kind)} is neither a method nor a generator. Derive it from "
            "fewforge.methods.base.Method, or give it `generate(shots, count, rng)`."
        )
