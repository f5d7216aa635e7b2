import multibio


def test_graphs_separate_synthetic_subjects(tmp_path):
    manifest_path, _ = multibio.demo_data("veins", tmp_path)
    result = multibio.evaluate(
        ["veins", "veins-both"],
        manifest_path,
        columns={"hand": "right"},
        settings={"guard.guard": "none"},  # guards change no score, and are slow to train
    )
    systems = result.metrics["systems"]
    assert systems["veins-both"]["eer"] <= systems["veins"]["eer"] < 0.05
