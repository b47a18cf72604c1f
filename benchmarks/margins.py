"""The margins that `validate` found for a project, against plain sweeps with many more trials.

Run `realgap validate PROJECT` first.
"""

import argparse

import numpy as np
from common import show

import realgap
from realgap.project.policy import usable_policy
from realgap.project.stages.validate import stored_study
from realgap.project.world import validation_world
from realgap.validate.axes import Axes
from realgap.validate.bench import Bench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project")
    parser.add_argument("--trials", type=int, default=100, help="At each of three places an edge.")
    arguments = parser.parse_args()
    project, count = realgap.Project(arguments.project), arguments.trials
    policy, study = usable_policy(project), stored_study(project)
    bench = Bench(validation_world(project).through(policy.interface), policy.network, 1)
    axes, rows = Axes(bench), []
    for margin in study.margins:
        axis = next(axis for axis in axes.all if axis.pattern == margin["pattern"])
        for side in filter(margin.get, ("below", "above")):
            likely, *ends = margin[side]
            near, far = ends if side == "above" else ends[::-1]
            places = np.repeat([near, likely, far], count) - axis.centre
            robots = axis.moved(axes.widened(bench.draw(axis.pattern, 3 * count)), places)
            success = bench.setting(axes.names).run(axis.pattern, robots).success
            rates = success.reshape(3, count).mean(axis=1).tolist()
            rows.append([axis.pattern, side, likely, *rates])
    show(["parameters", "fails", "at", "success at the near end", "there", "at the far end"], rows)
    half = study.unseen["success"].value / 2
    print(
        f"{sum(row[3] >= half >= row[5] for row in rows)} of {len(rows)} intervals hold {half:.0%}."
    )


if __name__ == "__main__":
    main()
