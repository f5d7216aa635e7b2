"""Unlabelled samples: `cluster`, `Gallery.duplicates`, `Model.templates` and `score_matrix`."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from command_line import run_command
from multibio import Failure, Gallery, InputError, Model, Reason, cluster, train
from multibio.clustering.linkage import merge_clusters
from multibio.engine.executors.threads import Workers
from multibio.gallery import neighbor_search, pair_search
from multibio.verification import batch_runner

EMBEDDING_LENGTH = 64


def draw_embeddings(subjects, seed=1, noise=0.4):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(max(subjects) + 1, EMBEDDING_LENGTH))
    return centres[subjects] + noise * rng.normal(size=(len(subjects), EMBEDDING_LENGTH))


def merge_by_matrix(margins):
    pairs = np.argwhere(np.triu(margins >= 0, 1))
    pairs = pairs[np.argsort(-margins[tuple(pairs.T)], kind="stable")]
    is_seed = np.ones(len(pairs), bool)
    return merge_clusters(np.arange(len(margins)), pairs, is_seed, lambda p: margins[tuple(p.T)])


@pytest.fixture(scope="module")
def embedding_model(tmp_path_factory):
    subjects = np.arange(100).repeat(4)
    manifest = {"subject": subjects, "embedding": draw_embeddings(subjects, seed=0)}
    path = tmp_path_factory.mktemp("embedding") / "embedding.model"
    train("embedding", manifest, fmr=0.001, save=path)
    return Model.load(path)


@pytest.mark.parametrize("probe_count", [150, 40])
def test_neighbors_equal_those_of_a_full_sort(probe_count, monkeypatch):
    monkeypatch.setattr(neighbor_search, "VECTORS_PER_TILE", 70)
    rng = np.random.default_rng(0)
    codes = rng.choice([-127, -1, 0, 127], (150, 6)).astype(np.int8)  # with many ties
    steps = rng.choice([0.5, 1], 150).astype(np.float32)
    vectors = codes * steps[:, None].astype(float)
    labels = rng.integers(0, 30, 150)
    scores = np.where(labels[:, None] == labels, -np.inf, vectors @ vectors.T)
    expected = np.argsort(-scores, axis=1, kind="stable")[:probe_count, :5]
    neighbors = neighbor_search.find_neighbors(codes, steps, labels, probe_count, 5, Workers(3))
    assert np.array_equal(neighbors, expected)


@pytest.mark.parametrize("seed", range(5))
def test_linkage_agrees_with_scipy_where_single_linkage_chains(seed):
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(np.arange(30).repeat(rng.integers(3, 15, 30)))
    margins = np.where(subjects[:, None] == subjects, 3.0, -6.0)
    margins = np.triu(margins + 2 * rng.normal(size=margins.shape), 1)
    margins += margins.T
    distances = squareform(100 - margins, checks=False)
    single_labels, average_labels = (
        fcluster(linkage(distances, method), 100, "distance") for method in ("single", "average")
    )
    assert adjusted_rand_score(average_labels, single_labels) < 0.6
    assert adjusted_rand_score(average_labels, merge_by_matrix(margins)) > 0.99


@pytest.mark.parametrize("group_size", [3, 8, 200])
@pytest.mark.parametrize("impostor_margin", [-9, pair_search.NO_DECISION_MARGIN_LLR])
def test_one_extreme_link_does_not_merge_two_groups(group_size, impostor_margin):
    subjects = np.arange(2).repeat(group_size)
    margins = np.where(subjects[:, None] == subjects, 4.0, impostor_margin)
    margins[0, group_size] = margins[group_size, 0] = 1e6
    labels = merge_by_matrix(margins)
    assert set(labels[1:group_size]).isdisjoint(labels[group_size + 1 :])
    assert len(set(labels[1:group_size])) == len(set(labels[group_size + 1 :])) == 1


def test_a_morph_does_not_merge_two_people(embedding_model):
    subjects = np.arange(2).repeat(40)
    embeddings = draw_embeddings(subjects, noise=0.2)
    morph = embeddings[0] + embeddings[-1]
    assert all(embedding_model.verify(embeddings[row], morph) for row in (0, -1))
    clusters = cluster(embedding_model, np.vstack([embeddings, morph])).clusters
    assert adjusted_rand_score(subjects, clusters[:-1]) == 1


def test_recovers_groups_of_any_size_whatever_the_thread_count(embedding_model):
    sizes = [120, 30, *[4] * 40, *[1] * 60]
    subjects = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))
    embeddings = draw_embeddings(subjects)
    clustering = cluster(embedding_model, embeddings)
    assert adjusted_rand_score(subjects, clustering.clusters) == 1
    assert clustering.sizes == np.bincount(clustering.clusters).tolist() == sizes
    assert cluster(Model.load(embedding_model.file, workers=3), embeddings) == clustering


def test_joins_bursts_that_fill_their_own_neighbor_lists(embedding_model):
    burst_size = 2 * pair_search.NEIGHBOR_COUNT
    subjects = np.arange(2).repeat(4)
    frames = draw_embeddings(subjects).repeat(burst_size, axis=0)
    clusters = cluster(embedding_model, frames).clusters
    assert clusters == subjects.repeat(burst_size).tolist()


def test_a_shared_artefact_merges_nobody(registry, model_path, population):
    """The guard withholds input a if both samples have a large last element."""
    model = train("guarded-pair", model_path.parent / "train.csv", fmr=0.01, registry=registry)
    masked = [np.append(np.ones(7) + 0.01 * index, 50.0) for index in range(6)]
    assert (model.score_matrix([{"a": masked[0]}], [{"a": masked[1]}]) > 5).all()
    assert cluster(model, masked, input_name="a").sizes == [1] * 6
    assert cluster(model, [np.append(a[:7], 0) for a in masked], input_name="a").sizes == [6]


def test_clusters_a_table_of_several_inputs_without_search_vectors(model, population, monkeypatch):
    path = population.write_manifest("x", 8, 3)
    table = pl.read_csv(path)
    table.drop("subject").with_columns(b=pl.when(pl.int_range(24) % 5 > 0).then("b")).write_csv(
        path
    )
    clustering = cluster(model, path)
    assert clustering.ids == table["a"].to_list()
    assert adjusted_rand_score(table["subject"], clustering.clusters) == 1

    monkeypatch.setattr(pair_search, "MAX_EXHAUSTIVE_SAMPLES", 20)
    with pytest.raises(InputError, match=r"24 samples .* no search vectors.* the limit is 20"):
        cluster(model, path, progress=lambda *_: pytest.fail("the extraction began"))


@pytest.mark.parametrize(
    ("captures", "options", "message"),
    [
        (np.ones((2, 8)), {}, "name that of the samples with --input"),
        (np.ones((2, 8)), {"input_name": "c"}, "no input named 'c'"),
        (np.ones(8), {"input_name": "a"}, "a row per capture"),
        (np.ones((2, 8)), {"input_name": "a", "fpir": 0.0}, "between 0 and 1"),
        ({"a": np.ones((2, 8))}, {"input_name": "a"}, "use --map"),
        ("absent", {}, "absent: no such file or directory"),
    ],
)
def test_refuses_bad_input(model, captures, options, message):
    with pytest.raises(InputError, match=message):
        cluster(model, captures, **options)


def test_clusters_few_or_no_templates(embedding_model):
    blank, (embedding,) = np.zeros(EMBEDDING_LENGTH), draw_embeddings([0])
    assert cluster(embedding_model, []).clusters == []
    assert cluster(embedding_model, [blank]).clusters == [None]
    assert cluster(embedding_model, [blank, embedding]).clusters == [None, 0]


def test_command_writes_text_ids_and_replaces_only_its_own_file(embedding_model, tmp_path, capsys):
    names = ["=1+1.npy", "a.npy", "nested/b.npy", os.fsdecode(b"\xff.npy")]
    (tmp_path / "nested").mkdir()
    for name, embedding in zip(names, draw_embeddings([0, 1, 1, 0]), strict=True):
        np.save(tmp_path / name, embedding)
    (tmp_path / "notes.txt").write_text("no sample")
    output_path = tmp_path / "clusters.csv"
    command = ["cluster", embedding_model.file, tmp_path, "--out", output_path]
    expected = "id,cluster\n'=1+1.npy,0\na.npy,1\nnested/b.npy,1\nnotes.txt,\n\\xff.npy,0\n"

    assert run_command(*command, "--json") == 0
    assert output_path.read_text() == expected
    assert json.loads(capsys.readouterr().out)["failures"][0]["id"] == "notes.txt"
    (tmp_path / "notes.txt").unlink()
    assert run_command(*command) == 0
    assert output_path.read_text() == expected.replace("notes.txt,\n", "")

    output_path.write_text(corrected := expected.replace("b.npy,1", "b.npy,0"))
    assert run_command(*command) == 2
    assert output_path.read_text() == corrected


def test_lists_duplicate_subjects_once_by_their_best_pair(embedding_model, tmp_path, capsys):
    people = np.array([*range(60), *[0] * 20, 0, 0, 1, 2])
    subjects = [*map(str, people[:-4]), "copy", "copy", "other", "removed"]
    embeddings = draw_embeddings(people)
    gallery = Gallery(tmp_path / "g", embedding_model)
    gallery.enroll_all({"subject": subjects, "embedding": embeddings}, force=True)
    assert len(gallery.duplicates()) == 3
    gallery.remove("removed")

    duplicates = gallery.duplicates()
    assert {duplicate.subjects for duplicate in duplicates} == {("0", "copy"), ("1", "other")}
    assert duplicates[0].score >= duplicates[1].score
    best_score = embedding_model.score_matrix(embeddings[:80][people[:80] == 0], embeddings[80:82])
    assert dict(duplicates)["0", "copy"] == pytest.approx(best_score.max())
    assert run_command("gallery", "duplicates", gallery.path, "--json") == 0
    listed = json.loads(capsys.readouterr().out)["duplicates"]
    assert [(tuple(pair["subjects"]), pair["score"]) for pair in listed] == duplicates


def test_templates_and_score_matrix_agree_with_single_calls(model, population, monkeypatch):
    monkeypatch.setattr(batch_runner, "ATTEMPTS_PER_TILE", 2)
    person = population.draw_person()
    captures = [population.draw_capture(person, inputs) for inputs in ("ab", "a", "b", "ab")]
    captures.insert(1, {"a": np.zeros(8)})
    templates = model.templates(iter(captures))
    assert isinstance(templates[1], Failure)
    assert templates[1].reason == Reason.NO_SIGNAL
    assert bytes(templates[0]) == bytes(model.template(captures[0]))
    assert model.templates([{"a": b"no image"}])[0].reason == Reason.UNREADABLE

    scores = [[model.verify(a, b).score for b in captures[:4]] for a in captures]
    expected = np.array(scores, float)
    assert np.isnan(expected[2, 3])
    np.testing.assert_allclose(model.score_matrix(templates, captures[:4]), expected)
    assert model.score_matrix([], captures).shape == (0, 5)


def test_scheduler_gives_the_same_results(embedding_model, tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.chdir(tmp_path)
    subjects = np.arange(20).repeat(2)
    files = [f"{row}.npy" for row in range(len(subjects))]
    for file, embedding in zip(files, draw_embeddings(subjects), strict=True):
        np.save(file, embedding)
    manifest = {"subject": subjects, "embedding": files}
    gallery = Gallery(Path("g"), embedding_model)
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with LocalCluster(
        n_workers=1, protocol="tcp://", scheduler_kwargs={"dashboard": False}, **options
    ) as dask_cluster:
        scheduler = dask_cluster.scheduler_address
        task_counts = [dask_cluster.scheduler.n_tasks]
        enrolments = gallery.enroll_all(manifest, scheduler=scheduler)
        task_counts.append(dask_cluster.scheduler.n_tasks)
        migration = gallery.migrate(embedding_model, manifest, scheduler=scheduler)
        task_counts.append(dask_cluster.scheduler.n_tasks)
        clustering = cluster(embedding_model, files, scheduler=scheduler)
        task_counts.append(dask_cluster.scheduler.n_tasks)
    assert (np.diff(task_counts) > 0).all()
    assert enrolments == Gallery("local", embedding_model).enroll_all(manifest)
    assert migration.moved == gallery.subjects()
    assert clustering == cluster(embedding_model, files)
