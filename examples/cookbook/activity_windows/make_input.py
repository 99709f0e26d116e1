"""Makes motion.csv: a row for each reading of an accelerometer, subject after subject."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
subjects = []
for subject in range(15):
    activity = np.repeat(
        random.choice(["sit", "walk", "run"], 6, p=[0.5, 0.3, 0.2]), random.integers(20, 40, 6)
    )
    readings = {axis: random.normal(size=len(activity)).round(3) for axis in ("ax", "ay", "az")}
    subjects.append(pd.DataFrame({"subject": subject, **readings, "activity": activity}))
pd.concat(subjects).to_csv("motion.csv", index=False)
