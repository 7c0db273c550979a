cluster: {preset: atlas-a2, nodes: 2}
gradients: {profile: a.csv, backward: 10 ms}
sweep:
  gradients.profile: [a.csv, b.csv]
