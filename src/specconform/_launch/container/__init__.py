"""Runs a server in Docker, safely enough for an image that nobody trusts."""

from specconform._launch.container.images import provide_image
from specconform._launch.container.request import CACHE
from specconform._launch.container.server import ContainerServer

__all__ = ["CACHE", "ContainerServer", "provide_image"]
