"""An agent behind HTTP. It needs the extra `serve`."""

from bayesbandit.service.app import create_app

__all__ = ["create_app"]
