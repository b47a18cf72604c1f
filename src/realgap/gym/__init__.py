"""Gymnasium. Importing this registers the tasks. docs/gym.md describes what `__all__` lists."""

try:
    import gymnasium
except ImportError as error:
    raise ImportError('realgap.gym needs Gymnasium. Run `pip install ".[gym]"`.') from error

from realgap.demo import OTHERS
from realgap.gym.environments import TaskEnv, TaskVectorEnv
from realgap.gym.evaluation import transfer
from realgap.gym.physics import RandomPhysics
from realgap.gym.wrappers import Curriculum, ImperfectActions, ImperfectSensors
from realgap.tasks.catalog import BUILT_IN

__all__ = [
    "Curriculum",
    "ImperfectActions",
    "ImperfectSensors",
    "RandomPhysics",
    "TaskEnv",
    "TaskVectorEnv",
    "transfer",
]

for _task in (*BUILT_IN, *OTHERS, None):
    gymnasium.register(
        f"realgap/{(_task or 'project').title().replace('-', '')}-v0",
        entry_point="realgap.gym:TaskEnv",
        vector_entry_point="realgap.gym:TaskVectorEnv",
        kwargs={"task": _task} if _task else {},
    )
