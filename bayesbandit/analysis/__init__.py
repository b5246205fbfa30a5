"""What is done with results and logs."""

from pkgutil import iter_modules

import lazy_loader

__getattr__, *_ = lazy_loader.attach(__name__, [module.name for module in iter_modules(__path__)])
