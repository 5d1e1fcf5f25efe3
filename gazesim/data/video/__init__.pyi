from .reader import DEFAULT_RATE as DEFAULT_RATE
from .reader import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from .reader import VIDEO_SUFFIXES as VIDEO_SUFFIXES
from .reader import Video as Video
from .reader import VideoFrame as VideoFrame
from .reader import list_files as list_files
from .reader import read_image as read_image
from .writer import write_video as write_video
