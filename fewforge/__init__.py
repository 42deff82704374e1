"""Few-shot classification of images and videos. This package never imports Lightning."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewforge.media.folders import clip
    from fewforge.model.classifier import Classifier
    from fewforge.utils.plugins import allow

__all__ = ["Classifier", "allow", "clip"]


def __getattr__(name: str) -> Any:
    # Importing torch takes over a second, which `--help` should not pay.
    if name == "Classifier":
        from fewforge.model.classifier import Classifier

        return Classifier
    if name == "allow":
        from fewforge.utils.plugins import allow

        return allow
    if name == "clip":
        from fewforge.media.folders import clip

        return clip
    raise AttributeError(f"module 'fewforge' has no attribute {name!r}")
