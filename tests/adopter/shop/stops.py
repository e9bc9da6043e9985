"""Uses a class that 0.32 lacks."""

from mlx_lm.generate import SequenceStateMachine

NO_STOPS = SequenceStateMachine
