graphs:
  lbp-and-correlation:
    summary: The built-in LBP graph, fused with the example matcher `correlation`
    inputs: [visible]
    nodes:
      texture:    {graph: visible-texture}
      thumbnails: {matcher: correlation, from: texture, with: {side: 48}}
      patterns:   {graph: lbp-score, from: texture}
      belief:     {belief_fuser: dsm, from: [thumbnails, patterns]}
    output: belief
