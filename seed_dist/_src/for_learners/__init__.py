"""All that the learners may use of the library, beside `seed_dist.parametric_distribution`.

This file has what loads no TensorFlow, for actors and for flags. `tensors.py` has the rest.
"""

from seed_dist._src import locks
from seed_dist._src.errors import PlainError
from seed_dist._src.options.action_settings import ActionSettings
from seed_dist._src.options.fields import absl_parser, flag, type_of
from seed_dist._src.spaces import limits, masks, reading, specs, stored, values
from seed_dist._src.spaces.layout import Layout
