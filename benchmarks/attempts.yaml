graphs:
  face-then-finger:
    summary: A face and, where that is not decisive, a finger
    inputs: [visible, fingerprint]
    nodes:
      face:   {model: face-deep}
      finger: {model: fingerprint}
      chosen: {selector: cascade, from: [face, finger]}
    output: chosen

  face-and-finger:
    summary: Both, always
    inputs: [visible, fingerprint]
    nodes:
      face:   {model: face-deep}
      finger: {model: fingerprint}
      both:   {belief_fuser: logistic, from: [face, finger]}
    output: both
