graphs:
  veins:
    summary: The dorsal veins of one hand, left or right
    inputs: [hand]
    nodes:
      region:    {preprocessor: hand-region, from: hand}
      gradients: {matcher: whitened-hog, from: region}
    output: gradients

  veins-both:
    summary: The dorsal veins of both hands; either may be missing
    inputs: [left, right]
    nodes:
      left-hand:  {graph: veins, from: left}
      right-hand: {graph: veins, from: right}
      belief:     {belief_fuser: logistic, from: [left-hand, right-hand]}
    output: belief
