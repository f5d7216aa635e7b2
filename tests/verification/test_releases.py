"""Models, galleries and templates under later releases of a plugin, on synthetic vectors."""

import importlib
import shutil
import sys
from hashlib import sha256
from pathlib import Path
from unittest import SkipTest

import numpy as np
import polars as pl
import pytest

import multibio
from multibio import Gallery, InputError, Model, PluginError, Registry, Template
from multibio.graphs.packages import hash_package
from multibio.io.serialization import decode, encode
from multibio.storage.snapshots import outputs, synthetic_samples, synthetic_trials

SOURCE = (Path(__file__).parents[1] / "files/voice_plugin.py").read_text()
GRAPHS = """
graphs:
  voice:
    inputs: [audio]
    nodes:
      trimmed:  {preprocessor: trimmer, from: audio}
      gate:     {gate: clipping, from: trimmed}
      pitch:    {quality: pitch, from: trimmed}
      raw:      {matcher: voice, from: trimmed}
      cohort:   {normalizer: cohort, from: raw}
      squashed: {normalizer: squash, from: raw}
      blend:    {belief_fuser: blend, from: [cohort, squashed]}
      score:    {selector: switch, from: [pitch, cohort, blend]}
    output: score
"""
META = {"rate": "8000"}
SUBJECT_COUNT = 14
BOTH_RELEASES = r"\(from multibio-voice 1\.0 to multibio-voice 2\.0\)"
TRAIN = r"train again$"
ENROL = r"train again, and enrol again$"

CHANGED_EXTRACT = ("image.data / 9", "image.data[::-1] / 9")
CHANGED_COMPARE = ("np.abs(reference - probe).sum()", "np.abs(reference - probe).max()")
RAISED_FUSER_VERSION = ('"1"  # of the fuser', '"2"')
MIGRATION = """"2"
    migrates_from = ("1",)

    @classmethod
    def migrate_parameters(cls, version, parameters):
        return {"network": parameters["weights"]}

    def migrate_state(self, version, state):
        return {"std": state["spread"]}

    def migrate_template(self, version, template):
        return template[::-1].reshape(2, 4)

    network: Path"""
NEW_LAYOUT = [
    ('"1"\n    weights: Path', MIGRATION),
    ("self.weights", "self.network"),
    ('{"spread": np', '{"std": np'),
    ('template / self.state["spread"]', '(template / self.state["std"])[::-1].reshape(2, 4)'),
]
NEW_TEMPLATES_ONLY = [
    ('"1"\n    weights', '"2"\n    migrates_from = ("1",)\n    weights'),
    ('template / self.state["spread"]', '-template / self.state["spread"]'),
    ("    def compare(", "    def migrate_template(self, _, item): return -item\n    def compare("),
]


def edit_source(*replacements):
    source = SOURCE
    for old_text, new_text in replacements:
        assert source.count(old_text) == 1, old_text
        source = source.replace(old_text, new_text)
    return source


def draw_recording(subject, take):
    voice = np.random.default_rng(subject).normal(size=8)
    return np.append(7, voice + np.random.default_rng([subject, take, 1]).normal(0, 0.2, 8))


class Installer:
    """Installs one release at a time, each at a new path."""

    def __init__(self, directory, monkeypatch):
        self.directory = directory
        self.site_directory = directory / "site"
        self._monkeypatch = monkeypatch
        self._count = 0
        monkeypatch.setattr(
            "multibio.toolkit.directories.get_cache_directory", lambda: directory / "cache"
        )

    def install(self, *replacements, version="2.0"):
        self.uninstall()
        self._count += 1
        self.site_directory = self.directory / f"site-{self._count}"
        self.package = self.site_directory / "multibio_voice"
        metadata_directory = self.site_directory / f"multibio_voice-{version}.dist-info"
        for directory in (self.package, metadata_directory):
            directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(f"Name: multibio-voice\nVersion: {version}\n")
        (metadata_directory / "entry_points.txt").write_text("[multibio]\nvoice = multibio_voice")
        (self.package / "__init__.py").write_text(edit_source(*replacements))
        np.save(self.package / "weights.npy", np.random.default_rng(0).normal(size=(8, 8)))
        np.save(self.package / "bias.npy", np.zeros(8))
        self._monkeypatch.syspath_prepend(self.site_directory)

    def uninstall(self):
        shutil.rmtree(self.site_directory, ignore_errors=True)
        sys.modules.pop("multibio_voice", None)
        importlib.invalidate_caches()


def train_model(directory, plugins=()):
    registry = Registry([directory / "graphs.yaml"], plugins)
    return multibio.train("voice", directory / "train.csv", registry=registry, workers=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The directory of the training data, and of the model, template and galleries of 1.0."""
    directory = tmp_path_factory.mktemp("release-1")
    (directory / "graphs.yaml").write_text(GRAPHS)
    (directory / "gallery.key").write_text("a" * 32)
    rows = []
    for subject in range(SUBJECT_COUNT):
        for take in range(3):
            np.save(directory / f"{subject}-{take}.npy", draw_recording(subject, take))
            row = {"subject": f"person-{subject}", "audio": f"{subject}-{take}.npy"}
            rows.append(row | META | {"clinic": "St Jude"})
    pl.DataFrame(rows).write_csv(directory / "train.csv")
    with pytest.MonkeyPatch.context() as patch:
        installer = Installer(directory, patch)
        installer.install(version="1.0")
        model = train_model(directory)
        model.save(directory / "voice.model")
        template = model.template(draw_recording(100, 0), META)
        (directory / "ann.template").write_bytes(template.to_bytes())
        for name, key_file in [("plain", None), ("encrypted", directory / "gallery.key")]:
            gallery = Gallery(directory / f"{name}.gallery", model, key_file=key_file)
            gallery.enroll("ann", template)
            gallery.enroll("bob", draw_recording(101, 0), META, force=True)
        (directory / "score").write_text(str(verify_ann(gallery)))
        installer.uninstall()
    return directory


@pytest.fixture
def installer(trained, tmp_path, monkeypatch):
    installer = Installer(tmp_path, monkeypatch)
    yield installer
    installer.uninstall()


@pytest.fixture
def expected_score(trained):
    return pytest.approx(float((trained / "score").read_text()))


@pytest.fixture
def gallery_path(trained, tmp_path):
    return Path(shutil.copy(trained / "plain.gallery", tmp_path))


@pytest.fixture
def template(trained):
    return Template.from_bytes((trained / "ann.template").read_bytes())


def verify_ann(gallery):
    return gallery.verify("ann", draw_recording(100, 1), META).score


def verify_reference(model, reference=None):
    reference = draw_recording(100, 0) if reference is None else reference
    return model.verify(reference, draw_recording(100, 1), META).score


def forbid_comparison(monkeypatch):
    monkeypatch.setattr(outputs, "measure_differences", lambda *_: pytest.fail("it compared"))


def test_same_release_at_another_path_loads_without_a_comparison(
    trained, installer, expected_score, gallery_path, monkeypatch, caplog
):
    installer.install(version="1.0")
    forbid_comparison(monkeypatch)
    assert verify_reference(Model.load(trained / "voice.model")) == expected_score
    assert verify_ann(Gallery(gallery_path)) == expected_score
    assert not caplog.records


def test_renamed_weights_are_found_by_their_hash(trained, installer, expected_score):
    installer.install(('"weights.npy"', '"network-2.npy"'))
    (installer.package / "weights.npy").rename(installer.package / "network-2.npy")
    assert verify_reference(Model.load(trained / "voice.model")) == expected_score


def test_release_with_the_same_files_passes_in_silence(trained, installer, caplog):
    installer.install()
    Model.load(trained / "voice.model")
    assert not caplog.records


def test_other_rounding_passes_and_only_the_detector_is_reported(
    trained, installer, monkeypatch, caplog
):
    installer.install(
        ("@ image.data / 9", ".astype('f4') @ image.data.astype('f4') / 9"),
        ("np.arcsinh(trials.score(0))", "np.arcsinh(trials.score(0).astype('f4'))"),
        ('"clipped"', '"the signal is clipped"'),
    )
    Model.load(trained / "voice.model")
    (message,) = caplog.messages
    assert message.startswith("preprocessor 'trimmer' may compute other results")
    assert "from multibio-voice 1.0 to multibio-voice 2.0" in message
    forbid_comparison(monkeypatch)  # the result is cached
    Model.load(trained / "voice.model")


@pytest.mark.parametrize(
    ("replacement", "component", "advice"),
    [
        (CHANGED_EXTRACT, "matcher 'voice'", ENROL),
        (('/ self.state["spread"]', '/ self.state["spread"] ** 2'), "matcher 'voice'", ENROL),
        (('self.state["spread"]', 'self.state["std"]'), "matcher 'voice'", ENROL),
        (("max() / 100", "max() / 90"), "quality 'pitch'", ENROL),
        (CHANGED_COMPARE, "matcher 'voice'", TRAIN),
        (('"distance"', '"similarity"'), "matcher 'voice'", TRAIN),
        (("> 1.2", "> 0.5"), "gate 'clipping'", TRAIN),
        (("np.arcsinh", "np.arctan"), "normalizer 'squash'", TRAIN),
        (("[0.7, 0.3]", "[0.65, 0.35]"), "belief_fuser 'blend'", TRAIN),
        (("np.nansum", "np.sum"), "belief_fuser 'blend'", TRAIN),
        (("> 8000", "> 7000"), "selector 'switch'", TRAIN),
    ],
)
def test_other_outputs_under_the_same_version_are_refused(
    trained, installer, replacement, component, advice
):
    installer.install(replacement)
    message = rf"voice\.model: {component} computes other .*{BOTH_RELEASES}.*{advice}"
    with pytest.raises(PluginError, match=message):
        Model.load(trained / "voice.model")


@pytest.mark.parametrize(
    ("file_name", "error_class"), [("bias.npy", PluginError), ("weights.npy", InputError)]
)
def test_changed_packaged_weights_are_refused(trained, installer, file_name, error_class):
    installer.install()
    path = installer.package / file_name
    np.save(path, np.load(path) + 0.2)
    with pytest.raises(error_class, match=f"matcher 'voice'.*{BOTH_RELEASES}.*{ENROL}"):
        Model.load(trained / "voice.model")


def test_hash_of_a_package_covers_a_large_file(tmp_path):
    hashes = set()
    for last_byte in (b"a", b"b"):
        module = type(sys)("large")
        module.__file__ = str(tmp_path / "__init__.py")
        (tmp_path / "network.bin").write_bytes(bytes(3 << 20) + last_byte)
        hashes.add(hash_package(module))
    assert len(hashes) == 2


def test_editable_install_is_named_by_its_content(trained, installer):
    installer.install(CHANGED_EXTRACT, version="1.0")
    with pytest.raises(
        PluginError, match=r"1\.0 with content hash \w+ to multibio-voice 1\.0 with"
    ):
        Model.load(trained / "voice.model")


def test_plugin_file_is_recorded_and_checked(trained, installer):
    installer.install()
    path = (installer.package / "__init__.py").rename(installer.package / "voice.py")
    shutil.rmtree(installer.site_directory / "multibio_voice-2.0.dist-info")
    model = train_model(trained, [path])
    with pytest.raises(PluginError, match=r"; give --plugin voice\.py"):
        Model(model.content)
    path.write_text(edit_source(CHANGED_EXTRACT))
    with pytest.raises(PluginError, match=r"from voice\.py with content hash \w+ to voice\.py"):
        Model(model.content, Registry(plugins=[path]))


def test_detector_with_synthetic_inputs_is_checked_with_the_matcher_that_reads_its_notes(
    trained, installer
):
    generator = (
        "    def process(",
        "    def generate_synthetic_inputs(self, seed):\n"
        "        return [multibio.Sample(np.append(7, np.sin(np.arange(8) + seed)))]\n"
        "    def process(",
    )
    reads_notes = ("/ 9 + bias", "/ 9 * image.notes['gain'] + bias")
    installer.install(generator, reads_notes, version="1.0")
    content = train_model(trained).content
    for replacement, component in [
        (("data[1:]", "data[:-1]"), "trimmer"),
        (("np.ones(1)", "np.full(1, 2)"), "trimmer"),
        (("np.tanh", "np.exp"), "voice"),
    ]:
        installer.install(reads_notes, replacement)
        with pytest.raises(PluginError, match=f"'{component}' computes other.*{ENROL}"):
            Model(content)


def test_snapshots_hold_nothing_of_a_training_subject(trained):
    document = decode((trained / "voice.model").read_bytes())
    nodes = document["systems"]["voice"][0]["policy"]["nodes"]
    snapshots = {node["method"]: node["snapshot"] for node in nodes if node.get("snapshot")}
    assert snapshots["pitch"]["inputs"]["specs"][0]["meta"] == META
    assert snapshots["voice"]["inputs"]["specs"][0]["meta"] == {}
    content = encode(snapshots)
    for text in ["person-", "St Jude", ".npy"]:
        assert text.encode() not in content
    for path in trained.glob("*-?.npy"):
        for value in np.load(path)[1:]:
            assert value.tobytes() not in content
            assert str(value).encode() not in content


def test_synthetic_inputs_never_change():
    """Stored models depend on these values."""
    hasher = sha256()
    spec = {"dtype": "uint8", "shape": [70, 9, 3], "range": [0, 250], "has_mask": True, "meta": {}}
    for pattern in synthetic_samples.PATTERNS:
        inputs = {"specs": [spec], "pattern": pattern, "count": 16}
        for (sample,) in synthetic_samples.create_captures(inputs):
            hasher.update(sample.data.tobytes())
    cohorts = [[[5, [0, 1]]] * 2] * 2
    spec = {"scores": [[0, 1], [-5, 5]], "qualities": [[0, 9]], "cohorts": cohorts}
    trials = synthetic_trials.SyntheticTrials(spec)
    for values in (trials.scores, *trials.qualities(), trials.cohort(1)[1].scores):
        hasher.update(np.nan_to_num(1000 * values, nan=-1).astype("<i4").tobytes())
    assert hasher.hexdigest()[:16] == "a663dd73fb9934d8"


def test_errors_ask_only_for_what_is_needed(trained, installer):
    with pytest.raises(PluginError, match=r"'trimmer'; install multibio-voice 1\.0\n"):
        Model.load(trained / "voice.model")
    for replacements, advice in [
        ([RAISED_FUSER_VERSION], TRAIN),
        ([('"1"\n    weights', '"2"\n    weights')], ENROL),
        ([RAISED_FUSER_VERSION, CHANGED_EXTRACT], ENROL),
    ]:
        installer.install(*replacements)
        with pytest.raises(PluginError, match=f"{BOTH_RELEASES}.*{advice}"):
            Model.load(trained / "voice.model")


@pytest.mark.parametrize(
    "replacements",
    [[RAISED_FUSER_VERSION], [CHANGED_COMPARE], [*NEW_TEMPLATES_ONLY, CHANGED_COMPARE]],
    ids=["fuser", "compare", "migration and compare"],
)
def test_training_again_suffices_where_the_error_says_so(
    trained, installer, gallery_path, template, replacements
):
    installer.install(*replacements)
    with pytest.raises(PluginError, match=TRAIN):
        _ = Gallery(gallery_path).model
    model = train_model(trained)
    expected_score = pytest.approx(verify_reference(model))
    assert verify_ann(Gallery(gallery_path, model)) == expected_score
    assert verify_reference(model, template) == expected_score


def test_new_model_refuses_the_templates_of_another_extract(trained, installer, gallery_path):
    """With a constant state, both models have the same columns."""
    constant_state = ("np.std(examples.items, axis=0)", "1.0")
    installer.install(constant_state, version="1.0")
    old_model = train_model(trained)
    gallery_path.unlink()
    template = old_model.template(draw_recording(100, 0), META)
    Gallery(gallery_path, old_model).enroll("ann", template)
    installer.install(constant_state, CHANGED_EXTRACT)
    model = train_model(trained)
    with pytest.raises(PluginError, match=rf"plain\.gallery: .*{BOTH_RELEASES}.*{ENROL}"):
        Gallery(gallery_path, model)
    with pytest.raises(PluginError, match=r"template from multibio-voice 1\.0.*2\.0; enrol again"):
        verify_reference(model, template)


def test_gallery_ignores_guard_features_that_a_release_has_changed(population, installer):
    """Both samples are faulty by the new feature, and the stored one would hide that."""
    tests_directory = Path(__file__).parents[1]
    source = (tests_directory / "toys.py").read_text()
    plugin_path = population.directory / "guards.py"
    manifest = population.write_manifest("train", SUBJECT_COUNT, 3)
    models = []
    for feature in ("image.data[-1:]", "-image.data[-1:]"):
        plugin_path.write_text(source.replace("return image.data[-1:]", f"return {feature}"))
        registry = Registry([tests_directory / "toys.yaml"], [plugin_path])
        models.append(multibio.train("guarded-pair", manifest, registry=registry))
    path = population.directory / "people.gallery"
    capture = population.draw_capture(population.draw_person(), "a")
    capture["a"][-1] = -50
    Gallery(path, models[0]).enroll("ann", capture)
    probe = {"a": capture["a"] + 0.01}
    assert Gallery(path, models[0]).verify("ann", probe).decision == "accept"
    assert Gallery(path, models[1]).verify("ann", probe).decision == "none"


def test_model_and_template_migrate(trained, installer, template, expected_score, caplog):
    installer.install(*NEW_LAYOUT)
    model = Model.load(trained / "voice.model")
    assert verify_reference(model) == expected_score
    assert verify_reference(model, template) == expected_score
    assert not model.policy.guards
    assert "is disabled, since it was fitted to the templates of an earlier" in caplog.text
    converted = model.template(template)
    assert verify_reference(train_model(trained), converted) == expected_score


@pytest.mark.parametrize("name", ["plain", "encrypted"])
@pytest.mark.parametrize("has_model", [True, False])
def test_gallery_is_upgraded_once(
    trained, installer, template, expected_score, tmp_path, name, has_model
):
    path = Path(shutil.copy(trained / f"{name}.gallery", tmp_path))
    key_file = trained / "gallery.key" if name == "encrypted" else None
    installer.install(version="1.0")
    running_gallery = Gallery(path, key_file=key_file)
    assert verify_ann(running_gallery) == expected_score

    installer.install(*NEW_LAYOUT)
    model = Model.load(trained / "voice.model") if has_model else None
    gallery = Gallery(path, model, key_file=key_file)
    assert verify_ann(gallery) == expected_score
    with pytest.raises(InputError, match="open it again"):
        verify_ann(running_gallery)
    upgraded_content = path.read_bytes()
    reopened = Gallery(path, model, key_file=key_file)
    assert reopened.identify(draw_recording(101, 1), META).candidates[0]["subject"] == "bob"
    assert verify_reference(reopened.model, template) == expected_score
    assert path.read_bytes() == upgraded_content

    installer.install(*NEW_LAYOUT, ('migrates_from = ("1",)', "migrates_from = ()"))
    assert verify_ann(Gallery(path, key_file=key_file)) == expected_score


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("return template.reshape(2, 4)", "computes other templates"),
        ("raise OSError", "`migrate_template` of matcher 'voice' fails on version 1"),
    ],
)
def test_faulty_migration_leaves_the_gallery_unchanged(
    installer, gallery_path, statement, expected_message
):
    content = gallery_path.read_bytes()
    installer.install(*NEW_LAYOUT, ("return template[::-1].reshape(2, 4)", statement))
    with pytest.raises(PluginError, match=expected_message):
        _ = Gallery(gallery_path).model
    assert gallery_path.read_bytes() == content


def test_interrupted_upgrade_leaves_the_gallery_unchanged(installer, gallery_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    content = gallery_path.read_bytes()
    installer.install(*NEW_LAYOUT)
    monkeypatch.setattr("multibio.storage.gallery.tables.GalleryTables.replace_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        _ = Gallery(gallery_path).model
    assert gallery_path.read_bytes() == content


def test_read_only_gallery_is_migrated_as_it_is_read(
    installer, gallery_path, expected_score, monkeypatch
):
    content = gallery_path.read_bytes()
    installer.install(*NEW_LAYOUT)
    monkeypatch.setattr("multibio.io.database.build_uri", lambda path: f"file:{path}?mode=ro")
    assert verify_ann(Gallery(gallery_path)) == expected_score
    assert gallery_path.read_bytes() == content


def test_saved_rules_are_checked(installer, tmp_path):
    rng = np.random.default_rng(0)
    is_genuine = np.arange(1000) % 4 == 0
    columns = {name: 500 + 40 * rng.normal(2 * is_genuine) for name in ("face", "iris")}
    table = pl.DataFrame(columns | {"label": is_genuine.astype(int)})
    installer.install(version="1.0")
    multibio.fuse(table[:200], "blend", train=table[200:], save=tmp_path / "rules.model")
    installer.install(CHANGED_EXTRACT)
    multibio.apply_fusion(tmp_path / "rules.model", table)
    installer.install(("trials.scores *", "trials.scores.clip(max=550) *"))
    with pytest.raises(
        PluginError, match=f"'blend' computes other scores.*{BOTH_RELEASES}.*{TRAIN}"
    ):
        multibio.apply_fusion(tmp_path / "rules.model", table)


def test_snapshot_files_pin_a_version_and_test_its_migration(installer, tmp_path):
    def check_release(*replacements):
        installer.install(*replacements, ("@ image.data", "@ image.data.ravel()[:8]"))
        multibio.check_snapshots("voice", tmp_path / "snapshots")

    with pytest.raises(SkipTest, match=r"matcher\.voice\.1\.snapshot"):
        check_release(("/ 9", "/ 900"))
    check_release(("/ 9", "/ 900.0"))
    with pytest.raises(PluginError, match="raise its `version`"):
        check_release(("/ 9", "/ 800"))
    with pytest.raises(PluginError, match="correct its migration"):
        check_release(("/ 9", "/ 900"), *NEW_LAYOUT, ("template[::-1].re", "template.re"))
    with pytest.raises(SkipTest, match=r"matcher\.voice\.2\.snapshot"):
        check_release(("/ 9", "/ 900"), *NEW_LAYOUT)
