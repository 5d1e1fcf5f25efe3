from .faces import Settings as Settings
from .faces import evaluate_faces as evaluate_faces
from .tracking import Evaluation as Evaluation
from .tracking import evaluate as evaluate
