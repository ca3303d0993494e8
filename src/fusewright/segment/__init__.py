"""A fusion becomes a sequence of kernels and host ops. Internal.

summary     what is known of a group of stages, and whether two groups may be one
measuring   has the steps that use a size wait for the host op that decides it
assertions  has host calls and stores wait for the assertions before them
segmenter   merges groups for as long as that is allowed
cutting     then cuts those that would be slow to compile
"""

from fusewright.segment.segmenter import Segment, may_stop_at, reads_of, segment

__all__ = ["Segment", "may_stop_at", "reads_of", "segment"]
