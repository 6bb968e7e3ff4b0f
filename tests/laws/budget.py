"""Scales each property test's number of examples with the hypothesis profile."""

import random

from hypothesis import settings


def examples(quick):
    return quick * settings().max_examples // settings.get_profile("quick").max_examples


def seed():
    return 0 if settings().derandomize else random.randrange(1 << 32)
