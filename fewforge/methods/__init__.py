"""Few-shot methods, by their public names."""

from collections.abc import Mapping
from typing import Any

from fewforge.errors import InputError
from fewforge.methods.base import Method

PROTOTYPE_METHODS = ("image-only", "text-only", "multimodal")
LINEAR_METHODS = ("base", "base-balanced", "heuristic-proto", "sample-proto", "learned-proto")
METHODS = (*PROTOTYPE_METHODS, *LINEAR_METHODS, "auto")
GENERATOR_OF = {
    "text-only": "tcgan",
    "multimodal": "tcgan",
    "heuristic-proto": "protogan",
    "learned-proto": "protogan",
    "sample-proto": "protogan-sample",
}


def check_method(name: str, generators: Mapping[str, Any]) -> None:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    if name in GENERATOR_OF and GENERATOR_OF[name] not in generators:
        raise InputError(
            f"{name} needs a trained {GENERATOR_OF[name]}. Run `pipeline`, then give its model with --from."
        )


def make_method(name: str, generators: Mapping[str, Any] | None = None, seed: int = 0, pruned: bool = True) -> Method:
    """Build a method. `generators` holds trained generators under the names of their stages."""
    generators = generators or {}
    check_method(name, generators)
    if name == "auto":
        from fewforge.methods.auto import Auto

        return Auto(generators.get("contrastive"))
    generator = generators.get(GENERATOR_OF.get(name, ""))
    if name in PROTOTYPE_METHODS:
        from fewforge.methods.prototypes import Prototypes

        return Prototypes(generator, use_images=name != "text-only", seed=seed)
    from fewforge.methods.linear import Linear

    if generator is not None:
        generator = generator.conditioned(name.removesuffix("-proto"), pruned)
    return Linear(generator, balanced=name == "base-balanced", seed=seed)
