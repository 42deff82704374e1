"""What scikit-learn asks of an estimator. Importing it takes a second, so this file is imported only on need."""

import warnings

from sklearn import exceptions
from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags

from fewforge.errors import InputError


class NotFittedError(InputError, exceptions.NotFittedError):
    """A model without classes was asked for an answer."""


def tags() -> Tags:
    return Tags(
        "classifier",
        TargetTags(required=True),
        transformer_tags=TransformerTags(preserves_dtype=[]),
        classifier_tags=ClassifierTags(),
    )


def warn_of_column() -> None:
    message = "A column-vector y was passed when a 1d array was expected. Its one column is taken as the labels."
    warnings.warn(message, exceptions.DataConversionWarning, stacklevel=3)
