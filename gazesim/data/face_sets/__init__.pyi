from .layouts import open_face_set as open_face_set
from .pairs import FaceSet as FaceSet
