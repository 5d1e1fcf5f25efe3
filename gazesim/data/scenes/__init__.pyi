from .scene import Scene as Scene
from .scene import balloons as balloons
from .scene import crossing as crossing
