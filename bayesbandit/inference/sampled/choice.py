"""The sampled posterior that some settings ask for."""

from bayesbandit.inference.base import Part, Posterior
from bayesbandit.inference.sampled.components import MOST_COMPONENTS, Components
from bayesbandit.inference.sampled.coordinates import Coordinates
from bayesbandit.inference.sampled.nuts import Refitted
from bayesbandit.inference.sampled.settings import NUTS, SMC
from bayesbandit.inference.sampled.smc import Particles
from bayesbandit.modeling.model import Model


def sampled(model: Model, part: Part, settings: SMC | NUTS) -> Posterior:
    """NUTS cannot weigh discrete values against each other, and so leaves those to SMC."""
    coordinates = Coordinates(model, part.parameters)
    if isinstance(settings, NUTS):
        if not (coordinates.discrete and coordinates.reals):
            return Refitted(model, part, settings)
        settings = SMC(target_acceptance=settings.target_acceptance, nodes=settings.nodes)
    if (values := coordinates.combinations(MOST_COMPONENTS)) is None:
        return Particles(model, part, settings)
    return Components(model, part, settings, values)
