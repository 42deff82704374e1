"""Few-shot classification of images and videos. This package never imports Lightning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewforge.model.classifier import Classifier
    from fewforge.utils.plugins import allow

__all__ = ["Classifier", "allow"]


def __getattr__(name: str) -> Any:
    # Importing torch takes over a second, which `--help` should not pay.
    if name == "Classifier":
        from fewforge.model.classifier import Classifier

        return Classifier
    if name == "allow":
        from fewforge.utils.plugins import allow

        return allow
    raise AttributeError(f"module 'fewforge' has no attribute {name!r}")
