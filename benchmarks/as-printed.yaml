# Paper A's integrated graph with the paper's own settings wherever it gives them:
#   multibio evaluate integrated,as-printed MANIFEST --registry benchmarks/as-printed.yaml --out out/
graphs:
  as-printed:
    summary: Fig. 6 with plain NMI, the polar grid, raw images and scores, and literal DSm masses
    inputs: [visible, thermal]
    nodes:
      face:    {preprocessor: visible-face, from: visible}
      heat:    {preprocessor: thermal-face, from: thermal}
      aligned: {registrar: nmi, from: [face, heat], with: {edges: 0, reach: null}}
      fused:   {image_fuser: gsvm, from: [aligned, heat], with: {features: activity, certainty: null}}
      global:  {matcher: log-polar-gabor, from: fused, with: {grid: polar, patches: [1, 1], keep: 1}}
      local:   {matcher: lbp, from: fused}
      belief:
        belief_fuser: dsm
        from: [global, local]
        with: {components: 1, monotone: false, ignorance: 0.001, decide_on: genuine}
    output: belief
