"""A model grows as it is fitted."""

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

random = np.random.default_rng(1)
features, target = random.random((60_000, 8)), random.random(60_000)
model = ExtraTreesRegressor(60).fit(features, target)
model.predict(features[:1000])
