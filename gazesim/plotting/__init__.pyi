from .overlay import Overlay as Overlay
from .tracks import trajectories as trajectories
