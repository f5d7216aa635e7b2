import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from multibio import Examples, Failure, Sample
from multibio_baselines.fixed import Average, Kong
from multibio_baselines.singh import Singh, compute_auc, search_best_mask
from multibio_face.illumination import Illumination
from multibio_gsvm.fuser import GsvmFuser

FUSERS = [Average(), Kong(), Singh(generations=2), GsvmFuser(training_windows=200)]
"""Their training is brief, since the properties that all share hold for any weights."""


def fit_image_fuser(fuser, items):
    """Each subject has three consecutive `items`."""
    pairs = np.column_stack(np.triu_indices(len(items), 1))
    return fuser.with_state(fuser.fit(Examples(items, np.arange(len(items)) // 3, pairs)))


def make_training_pairs(create_texture, shape=(64, 48)):
    """Pairs whose first image weakly identifies the subject, and whose second is only noise."""
    pairs = []
    for index in range(18):
        first = create_texture(index // 3, shape) + 2 * create_texture(50 + index, shape)
        pairs.append((Sample(first), Sample(create_texture(100 + index, shape))))
    return pairs


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("fuser", FUSERS, ids=type)
def test_fusing_an_image_with_itself_is_the_identity(create_texture, fuser):
    fuser = fit_image_fuser(fuser, make_training_pairs(create_texture, (129, 255)))
    image = Sample(create_texture(7, (129, 255)))
    np.testing.assert_allclose(fuser.fuse([image, image]).data, image.data, atol=1e-5, strict=True)
    with pytest.raises(Failure, match="255x129 and 96x128"):
        fuser.fuse([image, Sample(create_texture())])


@pytest.mark.parametrize("fuser", FUSERS, ids=type)
def test_rejects_flat_image(create_texture, fuser):
    fuser = fit_image_fuser(fuser, make_training_pairs(create_texture))
    textured = Sample(create_texture(7, (64, 48)))
    one_hot_pixel = np.full((64, 48), 30000, np.uint16)
    one_hot_pixel[5, 5] = 65535
    flat_images = [
        Sample(np.zeros((64, 48), np.uint8)),
        Sample(np.full((64, 48, 3), (10, 0, 90), np.uint8)),
        Sample(one_hot_pixel),
        Sample(textured.data, mask=np.zeros((64, 48), bool)),
        Sample(np.minimum(textured.data, 0.5), mask=textured.data > 0.5),
    ]
    for flat in flat_images:
        for images in ([textured, flat], [flat, textured]):
            with pytest.raises(Failure, match=r"no-signal.*flat"):
                fuser.fuse(images)


def test_low_contrast_image_contributes_equally(create_texture):
    low_contrast = (29500 + 700 * create_texture(1)).astype(np.uint16)
    fused = Average().fuse([Sample(create_texture(0)), Sample(low_contrast)]).data
    expected = compute_correlation(fused, create_texture(1))
    assert compute_correlation(fused, create_texture(0)) == pytest.approx(expected, abs=1e-3)


def test_kong_with_equal_weights_is_the_average(create_texture):
    images = [Sample(create_texture(0)), Sample(create_texture(1))]
    equal_weights = Kong(approximation=0.5, detail=0.5).fuse(images)
    np.testing.assert_allclose(equal_weights.data, Average().fuse(images).data, atol=1e-5)
    first_only = Kong(approximation=1, detail=1).fuse(images)
    assert compute_correlation(first_only.data, create_texture(0)) == pytest.approx(1)


def test_masked_region_comes_from_the_other_image(create_texture):
    mask = np.indices((128, 96))[1] >= 40
    fused = Average().fuse([Sample(create_texture(0), mask), Sample(create_texture(1))]).data
    assert compute_correlation(fused[~mask], create_texture(1)[~mask]) == pytest.approx(1)


def test_singh_fitness_matches_scikit_learn_auc():
    rng = np.random.default_rng(0)
    distances = rng.random((3, 50))
    genuine = rng.random(50) < 0.3
    expected = [roc_auc_score(genuine, -row) for row in distances]
    assert compute_auc(distances, genuine) == pytest.approx(expected)


def test_genetic_search_finds_the_optimal_mask():
    expected = np.random.default_rng(1).random(60) < 0.5

    def count_matching_genes(masks):
        return (masks == expected).sum(axis=1)

    mask = search_best_mask(count_matching_genes, gene_count=60, population_size=40, generations=60)
    assert (mask == expected).all()


def test_singh_prefers_the_image_that_identifies_the_subject(create_texture):
    pairs = make_training_pairs(create_texture)
    swapped_pairs = [pair[::-1] for pair in pairs]
    assert fit_image_fuser(Singh(), pairs).state["mask0"].mean() > 0.5
    assert fit_image_fuser(Singh(), swapped_pairs).state["mask0"].mean() < 0.5


def test_singh_rejects_images_of_another_size_than_in_training(create_texture):
    fuser = fit_image_fuser(Singh(generations=2), make_training_pairs(create_texture))
    with pytest.raises(Failure, match=r"not-aligned.*96x128"):
        fuser.fuse([Sample(create_texture(0)), Sample(create_texture(1))])


def test_illumination_normalisation_removes_a_shadow(create_texture):
    face = 0.3 + 0.7 * create_texture()
    shadowed = face * np.geomspace(0.02, 1, 96, dtype=np.float32)
    normalized_face = Illumination().process(Sample(face)).data
    normalized_shadowed = Illumination().process(Sample(shadowed)).data
    assert compute_correlation(face, shadowed) < 0.3
    assert compute_correlation(normalized_face, normalized_shadowed) > 0.9
