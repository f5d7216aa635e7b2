# The built-in graphs. docs/graphs.md explains the format.
graphs:
  # One spectrum, one matcher.

  lbp:
    summary: Visible faces by local binary patterns
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      score:   {graph: lbp-score, from: texture}
    output: score

  gabor:
    summary: Visible faces by log polar Gabor phase
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      score:   {graph: gabor-score, from: texture}
    output: score

  thermal-lbp:
    summary: Thermal faces by local binary patterns
    inputs: [thermal]
    nodes:
      heat:  {graph: thermal-head}
      score: {graph: lbp-score, from: heat, with: {local.regions: [7, 7]}}
    output: score

  thermal-gabor:
    summary: Thermal faces by log polar Gabor phase
    inputs: [thermal]
    nodes:
      heat:  {graph: thermal-head}
      score: {graph: gabor-score, from: heat}
    output: score

  # Image fusion, one matcher.

  gsvm-lbp:
    summary: 2ν-GSVM image fusion, then LBP
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: gsvm, from: [pair, pair.warmth, pair.aligned, pair.steady-heat]}
      score: {graph: lbp-score, from: fused}
    output: score

  gsvm-gabor:
    summary: 2ν-GSVM image fusion, then Gabor
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: gsvm, from: [pair, pair.warmth, pair.aligned, pair.steady-heat]}
      score: {graph: gabor-score, from: fused}
    output: score

  kong-lbp:
    summary: Kong's constant-weight image fusion, then LBP
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: kong, from: [pair, pair.warmth]}
      score: {graph: lbp-score, from: fused}
    output: score

  kong-gabor:
    summary: Kong's constant-weight image fusion, then Gabor
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: kong, from: [pair, pair.warmth]}
      score: {graph: gabor-score, from: fused}
    output: score

  singh-lbp:
    summary: Singh's genetic image fusion, then LBP
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: singh, from: [pair, pair.warmth]}
      score: {graph: lbp-score, from: fused}
    output: score

  singh-gabor:
    summary: Singh's genetic image fusion, then Gabor
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: singh, from: [pair, pair.warmth]}
      score: {graph: gabor-score, from: fused}
    output: score

  average-lbp:
    summary: Plain-average image fusion, then LBP
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: average, from: [pair, pair.warmth]}
      score: {graph: lbp-score, from: fused}
    output: score

  average-gabor:
    summary: Plain-average image fusion, then Gabor
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: average, from: [pair, pair.warmth]}
      score: {graph: gabor-score, from: fused}
    output: score

  # Belief fusion.

  score-fusion:
    summary: Fuse two matchers' beliefs in each spectrum, then the two spectra (Fig. 5)
    inputs: [visible, thermal]
    nodes:
      texture: {graph: visible-texture}
      heat:    {graph: thermal-head}
      seen:    {graph: two-matchers, from: texture}
      felt:    {graph: two-matchers, from: heat, with: {local.regions: [7, 7]}}
      spectra: {belief_fuser: dsm, from: [seen, felt]}
    output: spectra

  integrated:
    summary: Fuse visible and thermal images, then fuse two matchers' beliefs (Fig. 6)
    inputs: [visible, thermal]
    nodes:
      pair:  {graph: aligned-pair}
      fused: {image_fuser: gsvm, from: [pair, pair.warmth, pair.aligned, pair.steady-heat]}
      score: {graph: two-matchers, from: fused}
    output: score

  # Paper B: two matchers on visible faces.

  sum:
    summary: LBP and Gabor by the sum rule
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      rule:    {graph: two-matchers, from: texture, with: {belief.belief_fuser: sum}}
    output: rule

  svm:
    summary: LBP and Gabor by SVM fusion
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      rule:    {graph: two-matchers, from: texture, with: {belief.belief_fuser: svm}}
    output: rule

  plr:
    summary: LBP and Gabor by the product of likelihood ratios
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      rule:    {graph: two-matchers, from: texture, with: {belief.belief_fuser: plr}}
    output: rule

  sequential:
    summary: LBP and Gabor by sequential fusion (paper B, Fig. 1)
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      rule:    {graph: two-matchers, from: texture, with: {belief.belief_fuser: sequential}}
    output: rule

  reconciler:
    summary: LBP, Gabor, their sum or sequential fusion, as image quality demands (paper B, Fig. 2)
    inputs: [visible]
    nodes:
      texture:    {graph: visible-texture}
      quality:    {quality: face-quality, from: texture.face}
      lbp:        {graph: lbp-score, from: texture}
      gabor:      {graph: gabor-score, from: texture}
      sum:        {belief_fuser: sum, from: [gabor, lbp]}
      sequential: {belief_fuser: sequential, from: [gabor, lbp]}
      chosen:     {selector: reconciler, from: [quality, lbp, gabor, sum, sequential]}
    output: chosen

  cascade:
    summary: LBP, then Gabor only where the evidence is not yet decisive
    inputs: [visible]
    nodes:
      texture: {graph: visible-texture}
      lbp:     {graph: lbp-score, from: texture}
      gabor:   {graph: gabor-score, from: texture}
      chosen:  {selector: cascade, from: [lbp, gabor]}
    output: chosen

  # Paper A's baselines for score-fusion.

  score-fusion-sum:
    summary: Two matchers in each spectrum, then the two spectra, by the sum rule
    inputs: [visible, thermal]
    nodes:
      rule:
        graph: score-fusion
        with: {belief.belief_fuser: sum, spectra.belief_fuser: sum}
    output: rule

  score-fusion-product:
    summary: Two matchers in each spectrum, then the two spectra, by the product rule
    inputs: [visible, thermal]
    nodes:
      rule:
        graph: score-fusion
        with: {belief.belief_fuser: product, spectra.belief_fuser: product}
    output: rule

  score-fusion-svm:
    summary: Two matchers in each spectrum, then the two spectra, by SVM fusion
    inputs: [visible, thermal]
    nodes:
      rule:
        graph: score-fusion
        with: {belief.belief_fuser: svm, spectra.belief_fuser: svm}
    output: rule

  score-fusion-dempster-shafer:
    summary: Two matchers in each spectrum, then the two spectra, by Dempster's rule
    inputs: [visible, thermal]
    nodes:
      rule:
        graph: score-fusion
        with: {belief.belief_fuser: dempster-shafer, spectra.belief_fuser: dempster-shafer}
    output: rule

  # Our own.

  face:
    summary: Our best for visible faces, from fine texture and coarse shape
    inputs: [visible]
    nodes:
      texture:     {graph: visible-texture}
      phase:
        matcher: log-polar-gabor
        from: texture
        with: {wavelengths: [3.5, 5.5, 9, 14], patches: [1, 1], keep: 1}
      phase-norm:  {normalizer: cohort, from: phase}
      shape:       {matcher: whitened-hog, from: texture.face}
      shape-norm:  {normalizer: cohort, from: shape}
      skin:        {matcher: whitened-lbp, from: texture}
      skin-norm:   {normalizer: cohort, from: skin}
      belief:
        belief_fuser: logistic
        from: [phase-norm, shape-norm, skin-norm]
        with: {prior: 0.5}
    output: belief

  thermal:
    summary: Our best for thermal faces
    inputs: [thermal]
    nodes:
      heat:       {graph: thermal-head}
      phase:      {graph: gabor-score, from: heat}
      skin:       {matcher: whitened-lbp, from: heat, with: {radius: 4, blur: 1, regions: [5, 4]}}
      skin-norm:  {normalizer: cohort, from: skin}
      belief:     {belief_fuser: logistic, from: [phase, skin, skin-norm], with: {prior: 0.5}}
    output: belief

  multispectral:
    summary: Our best for visible and thermal faces; either may be missing
    inputs: [visible, thermal]
    nodes:
      seen:    {graph: face}
      felt:    {graph: thermal}
      spectra: {belief_fuser: logistic, from: [seen, felt], with: {prior: 0.5}}
    output: spectra

  multispectral-live:
    summary: As multispectral, but a visible face must be warm in the thermal frame
    inputs: [visible, thermal]
    nodes:
      live:    {gate: live-thermal, from: [visible, thermal]}
      spectra: {graph: multispectral}
    output: spectra

  # Other modalities.

  fingerprint:
    summary: Fingerprints by minutiae and ridge texture
    inputs: [fingerprint]
    nodes:
      ridges:   {preprocessor: ridges, from: fingerprint}
      minutiae: {matcher: minutiae, from: ridges}
      texture:  {matcher: ridge-texture, from: ridges}
      belief:   {belief_fuser: logistic, from: [minutiae, texture], with: {prior: 0.5}}
      quality:  {quality: ridge-quality, from: ridges}
      limits:
        gate: limits
        from: quality
        with: {min: {area: 0.6, minutiae: 10}, applies_to: enrolment}
    output: belief

  fingerprint-iso:
    summary: Fingerprints by minutiae alone, from ISO or ANSI records or from images
    inputs: [fingerprint]
    nodes:
      minutiae: {matcher: minutiae-record, from: fingerprint}
      quality:  {quality: record-quality, from: fingerprint}
      limits:
        gate: limits
        from: quality
        with: {min: {minutiae: 10}, applies_to: enrolment}
    output: minutiae

  iris:
    summary: Irises by a phase code and masked Hamming distance
    inputs: [iris]
    nodes:
      sheet:   {preprocessor: rubber-sheet, from: iris}
      code:    {matcher: iris-code, from: sheet}
      quality: {quality: iris-quality, from: sheet}
      limits:
        gate: limits
        from: quality
        with: {min: {visible: 0.3, radius: 50}, applies_to: enrolment}
    output: code

  embedding:
    summary: Embeddings computed elsewhere, as .npy files, by their cosine
    inputs: [embedding]
    nodes:
      angle: {matcher: cosine, from: embedding}
    output: angle

  onnx:
    summary: Ready crops by your own network; give --set network.model=FILE
    inputs: [image]
    nodes:
      network: {matcher: onnx, from: image}
    output: network

  # Several modalities.

  multimodal:
    summary: Face, fingerprint and iris; any may be missing
    inputs: [visible, fingerprint, iris]
    nodes:
      face:   {graph: face}
      finger: {graph: fingerprint}
      eye:    {graph: iris}
      belief: {belief_fuser: plr, from: [face, finger, eye]}
    output: belief

  multimodal-cascade:
    summary: Face, iris and fingerprint in turn, until the evidence is decisive
    inputs: [visible, fingerprint, iris]
    nodes:
      face:   {graph: face}
      finger: {graph: fingerprint}
      eye:    {graph: iris}
      chosen: {selector: cascade, from: [face, eye, finger]}
    output: chosen

  # Parts.

  visible-texture:
    summary: "Part: a visible face without its lighting"
    inputs: [visible]
    nodes:
      face:  {preprocessor: visible-face, from: visible}
      light: {preprocessor: illumination, from: face}
    output: light

  thermal-head:
    summary: "Part: a thermal face with its outline, which tells people apart too"
    inputs: [thermal]
    nodes:
      heat: {preprocessor: thermal-face, from: thermal, with: {margin: 0.4}}
    output: heat

  aligned-pair:
    summary: "Part: the visible face registered to the thermal one, which is its node `warmth`"
    inputs: [visible, thermal]
    nodes:
      face:        {preprocessor: visible-face, from: visible}
      heat:        {preprocessor: thermal-face, from: thermal}
      steady-face: {preprocessor: congeal, from: face}
      steady-heat: {preprocessor: congeal, from: heat}
      aligned:
        registrar: nmi
        from: [steady-face, steady-heat]
        with: {reach: 0.02, steady: true}
      light:       {preprocessor: illumination, from: aligned}
      warmth:      {preprocessor: illumination, from: steady-heat, with: {gamma: 1, outer: 4}}
    output: light

  lbp-score:
    summary: "Part: LBP, normalised by a cohort"
    inputs: [image]
    nodes:
      local:      {matcher: lbp, from: image, with: {regions: [12, 9]}}
      local-norm: {normalizer: cohort, from: local}
    output: local-norm

  gabor-score:
    summary: "Part: log polar Gabor, normalised by a cohort"
    inputs: [image]
    nodes:
      global:      {matcher: log-polar-gabor, from: image}
      global-norm: {normalizer: cohort, from: global}
    output: global-norm

  two-matchers:
    summary: "Part: DSm fusion of the Gabor and LBP matchers (Fig. 4)"
    inputs: [image]
    nodes:
      gabor:  {graph: gabor-score}
      lbp:    {graph: lbp-score}
      belief: {belief_fuser: dsm, from: [gabor, lbp]}
    output: belief

  # Faces in ordinary photographs. These need the networks' weights: docs/photographs.md.

  face-deep:
    summary: Photographs, by SFace and Gabor phase, weighted and normalised by quality
    inputs: [visible]
    nodes:
      face:       {graph: photo-face}
      crop:       {preprocessor: arcface-crop, from: face, with: {adapt_to_yaw: true}}
      quality:    {quality: photo-quality, from: crop}
      confidence: {quality: detection-confidence, from: face}
      network:    {matcher: sface, from: crop}
      grey:       {preprocessor: grey-crop, from: face}
      light:      {preprocessor: illumination, from: grey}
      phase:      {graph: fine-phase, from: light}
      belief:     {belief_fuser: quality-weighted, from: [quality, confidence, network, phase]}
      normalised: {normalizer: quality-z, from: [quality, confidence, belief]}
      limits:
        gate: limits
        from: quality
        with: {min: {size: 0.45, sharpness: 0.11}, applies_to: enrolment}
    output: normalised

  face-deep-reconciler:
    summary: Photographs, by one pass of SFace where that is decisive, and otherwise as face-deep
    inputs: [visible]
    nodes:
      full:    {graph: face-deep}
      quick:   {matcher: sface, from: full.crop, with: {mirror: false}}
      quick-z: {normalizer: quality-z, from: [full.quality, full.confidence, quick]}
      phase-z: {normalizer: quality-z, from: [full.quality, full.confidence, full.phase]}
      sum:     {belief_fuser: sum, from: [quick-z, phase-z]}
      chosen:  {selector: reconciler, from: [full.quality, quick-z, phase-z, sum, full]}
    output: chosen

  face-deep-portable:
    summary: As face-deep, but its matchers learn nothing from the training faces
    inputs: [visible]
    nodes:
      score: {graph: face-deep, with: {network.whiten: false}}
    output: score

  face-network:
    summary: Photographs, by one pass of SFace alone, which learns nothing
    inputs: [visible]
    nodes:
      face:    {graph: photo-face}
      crop:    {preprocessor: arcface-crop, from: face, with: {adapt_to_yaw: true}}
      network: {matcher: sface, from: crop, with: {mirror: false, whiten: false}}
    output: network

  face-dlib:
    summary: Photographs, by dlib's network alone
    inputs: [visible]
    nodes:
      face:    {preprocessor: yunet, from: visible}
      chip:    {preprocessor: dlib-chip, from: face}
      network: {matcher: dlib-resnet, from: chip}
    output: network

  face-onnx:
    summary: Photographs, by your own network for ArcFace crops; give --set network.model=FILE
    inputs: [visible]
    nodes:
      face:    {preprocessor: yunet, from: visible}
      crop:    {preprocessor: arcface-crop, from: face}
      network: {matcher: onnx, from: crop}
    output: network

  multimodal-deep:
    summary: Photograph, fingerprint and iris, with no cohort; any may be missing
    inputs: [visible, fingerprint, iris]
    nodes:
      face:   {graph: face-deep}
      finger: {graph: fingerprint}
      eye:    {graph: iris}
      belief: {belief_fuser: plr, from: [face, finger, eye]}
    output: belief

  photo-face:
    summary: "Part: the subject's face in a photograph, full profiles included"
    inputs: [visible]
    nodes:
      face: {preprocessor: yunet, from: visible, with: {fallback_threshold: 0.75, tolerance: 0.07}}
    output: face

  fine-phase:
    summary: "Part: Gabor phase of the finest texture, which survives any lighting"
    inputs: [image]
    nodes:
      phase:
        matcher: log-polar-gabor
        from: image
        with: {wavelengths: [3, 4.5, 7], patches: [1, 1], keep: 1}
    output: phase
