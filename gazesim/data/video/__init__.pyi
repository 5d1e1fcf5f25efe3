from .pages import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from .pictures import read_image as read_image
from .reader import DEFAULT_RATE as DEFAULT_RATE
from .reader import VIDEO_SUFFIXES as VIDEO_SUFFIXES
from .reader import Video as Video
from .reader import VideoFrame as VideoFrame
from .reader import list_files as list_files
from .writer import write_video as write_video
