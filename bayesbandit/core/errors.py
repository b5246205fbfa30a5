"""The errors and warnings that users can catch or filter."""


class ModelError(ValueError):
    """The model, or its pairing with the actions or the policy, cannot work."""


class DataError(ValueError):
    """An outcome, action, context or file is invalid. Nothing was changed."""


class StoreError(DataError):
    """A store cannot be read or written. Nothing was changed, unless the message says so."""


class NoSuchStore(StoreError):
    """There is nothing to read."""


class RepeatedTable(DataError):
    """A table with no key equals one that is loaded."""


class UnknownId(DataError):
    """No decision has the id that was given."""


class AlreadySettled(DataError):
    """A decision has another outcome already."""


class SolverError(RuntimeError):
    """The best action could not be found, so none was played."""


class BanditWarning(UserWarning):
    """A result stands, but rests on an approximation that the user should know of."""


class InferenceWarning(BanditWarning):
    """A sampled posterior may be wrong."""
