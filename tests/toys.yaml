graphs:
  point:
    inputs: [a]
    nodes:
      doubled: {preprocessor: doubler, from: a}
      score: {matcher: point, from: doubled, with: {tag: a}}
    output: score
  normalised:
    inputs: [a]
    nodes:
      raw:        {graph: point}
      normalised: {normalizer: cohort, from: raw}
    output: normalised
  both:
    inputs: [a, b]
    nodes:
      first:  {graph: point}
      second: {graph: point, from: b, with: {score.tag: b}}
      fused:  {belief_fuser: sum, from: [first, second]}
    output: fused
  halves:
    inputs: [a]
    nodes:
      front: {matcher: point, from: a, with: {last: 4}}
      back:  {matcher: point, from: a, with: {first: 4}}
      fused: {belief_fuser: sum, from: [front, back]}
    output: fused
  zero-imputing:
    inputs: [a, b]
    nodes:
      both:  {graph: both}
      fused: {belief_fuser: zero-imputing, from: [both.first, both.second]}
    output: fused
  fallback:
    inputs: [a, b]
    nodes:
      both:   {graph: both}
      chosen: {selector: fallback, from: [both.first, both.second]}
    output: chosen
  selected:
    inputs: [a, b]
    nodes:
      both:   {graph: both}
      sign:   {quality: sign, from: a}
      chosen: {selector: by-quality, from: [sign, both.first, both.second]}
    output: chosen
  ragged:
    inputs: [a, b]
    nodes:
      score: {matcher: ragged, from: [a, b]}
    output: score
  memoriser:
    inputs: [a]
    nodes:
      raw:   {matcher: memoriser, from: a}
      score: {normalizer: z, from: raw}
    output: score
  dsm-pair:
    inputs: [a, b]
    nodes:
      first:  {graph: normalised}
      second: {graph: point, from: b, with: {score.tag: b}}
      fused:  {belief_fuser: dsm, from: [first, second]}
    output: fused
  guarded-pair:
    inputs: [a, b]
    nodes:
      first:  {matcher: point, from: a, with: {last: 7}}
      second: {matcher: point, from: b, with: {last: 7}}
      fused:  {belief_fuser: logistic, from: [first, second]}
      guard:  {guard: magnitude, from: a}
      other:  {guard: none, from: b}
    output: fused
  gated-point:
    inputs: [a, b]
    nodes:
      check: {gate: max-value, from: b}
      score: {graph: point}
    output: score
  gated:
    inputs: [a, b]
    nodes:
      inner: {graph: gated-point}
    output: inner
  guarded-by-template:
    inputs: [a]
    nodes:
      score: {matcher: point, from: a, with: {last: 7}}
      whole: {matcher: point, from: a}
      guard: {guard: magnitude, from: whole}
    output: score
