"""The errors and warnings that users can catch or filter."""


class ModelError(ValueError):
    """The model, or its pairing with the actions or the policy, cannot work."""


class DataError(ValueError):
    """An outcome, action, context or file is invalid. Nothing was changed."""


class StoreError(DataError):
    """A store cannot be read or written. Nothing was changed."""


class SolverError(RuntimeError):
    """The best action could not be found, so none was played."""


class BanditWarning(UserWarning):
    """A result stands, but rests on an approximation that the user should know of."""


class InferenceWarning(BanditWarning):
    """A sampled posterior may be wrong."""
