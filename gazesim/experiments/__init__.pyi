from .study import Study as Study
from .study import follow as follow
