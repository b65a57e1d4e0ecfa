"""One versioned file format for every model: safetensors, with the architecture as JSON in its header.

A model of ours is listed in `KINDS` and has `architecture()`, which gives its constructor's keyword
arguments, beside `state_dict()` and `load_state_dict(state, assign=True)`. One that its constructor cannot
rebuild has a class method `from_architecture` that takes those keywords instead.

`file` writes and reads, `architecture` turns a model into JSON and back, and `version_1` migrates old files.
"""

from pl_negsym.saving.architecture import KINDS
from pl_negsym.saving.file import VERSION, load, save

__all__ = ["KINDS", "VERSION", "load", "save"]
