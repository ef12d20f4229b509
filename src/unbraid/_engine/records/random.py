"""A random stream for each group, so that its result does not depend on its neighbours."""

from unbraid._engine.records.workspace import RandomStream
from unbraid._jit.compilation import kernel

# A multiplicative congruential generator is ample for choosing rows and moves.
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1


@kernel
def seed_stream(random: RandomStream, seed: int) -> None:
    random.state = 1 + (seed * 2654435761 + 88172645) % (_MODULUS - 1)


@kernel
def draw_uniform(random: RandomStream) -> float:
    random.state = random.state * _MULTIPLIER % _MODULUS
    return random.state * (1 / _MODULUS)


@kernel
def draw_integer(random: RandomStream, count: int) -> int:
    return int(draw_uniform(random) * count)
