import multibio


def test_graph_separates_synthetic_typists(tmp_path):
    manifest_path, _ = multibio.demo_data("keystroke", tmp_path)
    systems = multibio.evaluate("keystroke", manifest_path).metrics["systems"]
    assert systems["keystroke"]["eer"] < 0.2
