"""Importing this makes `import vllm` give hotseat's classes, in this process only.

import hotseat.as_vllm
from vllm import LLM, SamplingParams

`python -m hotseat.as_vllm SCRIPT` and `-m MODULE` do the same for code that can't be changed.
"""

from . import _finder

_finder.install()
