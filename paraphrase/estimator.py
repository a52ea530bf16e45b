"""A user's scikit-learn estimator, in the place of the stack's regression."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corpora.errors import InputError, SentlabError, first_line
from corpora.user_code import Code, blame
from paraphrase.classifiers import UNSCALED, Classifier

_SUREST = 1e-4  # a tree answers 0 or 1, whose log-odds are infinite
_MADE_UP_PAIRS = 60


@dataclass(frozen=True, eq=False)
class Estimator:
    """A user's fitted estimator, and the calibration of its scores."""

    code: Code
    fitted: Any
    scaling: Classifier = UNSCALED

    @property
    def threshold(self) -> float:
        return self.scaling.threshold

    @property
    def missed_aim(self) -> str:
        return self.scaling.missed_aim

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self.scaling.arrays

    def probabilities(self, matrix: np.ndarray) -> np.ndarray:
        return self.scaling.probabilities(self._scores(matrix))

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        return self.scaling.logits(self._scores(matrix))

    def calibrated(self, scaling: Classifier) -> "Estimator":
        return replace(self, scaling=scaling)

    def _scores(self, matrix: np.ndarray) -> np.ndarray:
        """Returns its uncalibrated log-odds or decision values, (pairs, 1)."""
        if not len(matrix):
            return np.empty((0, 1))  # scikit-learn refuses to be asked
        has_probabilities = hasattr(self.fitted, "predict_proba")
        method = "predict_proba" if has_probabilities else "decision_function"
        shape = (len(matrix), 2) if has_probabilities else (len(matrix),)
        with _blaming(self.code, f"failed in {method}"):
            answer = np.asarray(getattr(self.fitted, method)(matrix.copy()), np.float64)  # it may scale in place
        if answer.shape != shape:
            raise InputError(f"{self.code.defined_at} must give the shape {shape} from {method}, not {answer.shape}.")
        if not np.isfinite(answer).all():
            raise InputError(f"{self.code.defined_at} must give finite numbers from {method}, not NaN or infinity.")
        if has_probabilities:
            positive = np.clip(answer[:, 1], _SUREST, 1 - _SUREST)
            answer = np.log(positive / (1 - positive))
        return answer[:, None]

    def pickled(self) -> bytes:
        with _blaming(self.code, "can't be pickled, so define its parts at the top of the module, with no lambda"):
            return pickle.dumps(self.fitted)

    @classmethod
    def unpickled(
        cls, code: Code, content: bytes, scaling: Classifier, on_note: Callable[[str], object] = warnings.warn
    ) -> "Estimator":
        """Returns the estimator in `content`, which must be trusted, since unpickling runs whatever it says."""
        code.load()  # the pickle names its classes
        with _noting_another_version(code, on_note), _blaming(code, "can't be unpickled"):
            return cls(code, code.unpickle(content), scaling)


def fit_estimator(
    code: Code, seed: int, matrix: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> Estimator:
    """Returns a fitted clone of the user's estimator, not yet calibrated."""
    estimator = _fresh(code, seed)
    weighting = {} if weights is None else dict.fromkeys(_weight_arguments(estimator), weights)
    if weights is not None and not weighting:
        raise InputError(
            f"{code.defined_at} takes no sample_weight in fit, and the training data has weights. "
            "Remove the weights, or choose another estimator."
        )
    with _blaming(code, "failed in fit"):
        estimator.fit(matrix.copy(), labels, **weighting)
    if not hasattr(estimator, "predict_proba") and not hasattr(estimator, "decision_function"):
        raise InputError(f"{code.defined_at} must be a classifier with predict_proba or decision_function.")
    return Estimator(code, estimator)


def try_estimator(code: Code, width: int, *, weighted: bool) -> None:
    """Fits, saves, loads and asks it on made-up features, so that a mistake shows before any work."""
    labels = np.arange(_MADE_UP_PAIRS) % 2
    matrix = (np.random.default_rng(0).random((len(labels), width)) + labels[:, None] / 2) / 1.5
    weights = np.linspace(1, 2, len(labels)) if weighted else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be about the made-up data
        estimator = fit_estimator(code, 0, matrix, labels, weights)
        Estimator.unpickled(code, estimator.pickled(), estimator.scaling).probabilities(matrix[:3])


def _fresh(code: Code, seed: int) -> Any:
    from sklearn.base import clone

    given = code.load()
    if isinstance(given, type) or (callable(given) and not hasattr(given, "fit")):
        with _blaming(code, "failed when called with no arguments"):
            given = given()
    if not hasattr(given, "fit") or not hasattr(given, "get_params"):
        raise InputError(
            f"{code.defined_at} must be a scikit-learn estimator, its class, or a function that makes one. "
            f"It gives a {type(given).__name__}, which lacks fit or get_params."
        )
    with _blaming(code, "can't be cloned"):
        estimator = clone(given)
        if seeds := [name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state"]:
            estimator.set_params(**dict.fromkeys(seeds, seed))
    return estimator


def _weight_arguments(estimator: Any) -> list[str]:
    """Returns the arguments of `fit` that take sample weights, or none unless the classifier itself gets them."""
    from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return _weight_arguments(estimator.estimator)
    if not isinstance(estimator, Pipeline):
        return ["sample_weight"] if has_fit_parameter(estimator, "sample_weight") else []
    if not _weight_arguments(estimator.steps[-1][1]):
        return []
    return [f"{name}__{argument}" for name, step in estimator.steps for argument in _weight_arguments(step)]


@contextmanager
def _noting_another_version(code: Code, on_note: Callable[[str], object]) -> Iterator[None]:
    """Turns scikit-learn's long warning for each part of an estimator into one note, even if loading then fails."""
    from sklearn.exceptions import InconsistentVersionWarning

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InconsistentVersionWarning)
            yield
    finally:
        mismatch = None
        for warning in caught:
            if isinstance(warning.message, InconsistentVersionWarning):
                mismatch = warning.message
            else:
                warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)
        if mismatch:
            saved, here = mismatch.original_sklearn_version, mismatch.current_sklearn_version
            on_note(
                f"{code.name} was saved with scikit-learn {saved}, and this is {here}, so its answers may differ. "
                f"Install scikit-learn=={saved}, or train it again."
            )


@contextmanager
def _blaming(code: Code, what: str) -> Iterator[None]:
    """Reports a fault at the user's line or, as most arise within scikit-learn, at the estimator's definition."""
    try:
        yield
    except SentlabError:
        raise
    except (Exception, SystemExit) as error:
        cause = f"{code.defined_at} {what}: {type(error).__name__}: {first_line(error)}"
        raise InputError(blame(error) or cause) from error
