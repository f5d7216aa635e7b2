graphs:
  keystroke:
    summary: Keystroke dynamics
    inputs: [typing]
    nodes:
      rhythm: {matcher: keystroke, from: typing}
    output: rhythm

  face-and-keystroke:
    summary: Face and keystroke dynamics; either input may be missing
    inputs: [visible, typing]
    nodes:
      face:   {graph: lbp}
      rhythm: {graph: keystroke}
      belief: {belief_fuser: logistic, from: [face, rhythm]}
    output: belief
