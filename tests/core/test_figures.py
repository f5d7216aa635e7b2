"""The figures and tables that are exported for a paper."""

from itertools import combinations

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from scipy.stats import norm

import multibio
from multibio.report.figures import JOURNAL_STYLE, iter_journal_figures
from multibio.report.paper import format_latex_table, format_markdown_table

MARKUP_NAME = r"50% a_b & $x$ \input{y} <b>|"


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    reference, probe = np.indices((200, 200)).reshape(2, -1)
    scores = rng.normal(size=(2, len(probe))) + 3 * (reference == probe)
    table = {
        "reference_subject": reference,
        "probe_subject": probe,
        MARKUP_NAME: scores[0],
        "b": scores[1],
        "reference_site": reference % 3,
        "probe_site": probe % 3,
    }
    return multibio.fuse(table, "sum,max", by="site", train_subjects=map(str, range(60)))


def list_visible_labels(figure):
    """The legend entries, and the tick and axis labels of the first axes."""
    labels = [text for legend in figure.legends for text in legend.findobj(Text)]
    axes = figure.axes[0]
    for axis in (axes.xaxis, axes.yaxis):
        low, high = sorted(axis.get_view_interval())
        labels += [tick.label1 for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
        labels.append(axis.label)
    return [label for label in labels if label.get_text()]


def test_labels_do_not_overlap_and_system_colors_are_consistent(result):
    with matplotlib.rc_context(JOURNAL_STYLE):
        figures = dict(iter_journal_figures(result._plots))
        for title, figure in figures.items():
            figure.draw_without_rendering()
            assert figure.get_figwidth() == 3.5
            boxes = [label.get_window_extent() for label in list_visible_labels(figure)]
            for first_box, second_box in combinations(boxes, 2):
                assert not first_box.overlaps(second_box), title
    expected_color = figures["DET"].axes[0].lines[1].get_color()
    for title in ("DET", "ROC", "CMC", "Open set", "Boundaries"):
        (legend,) = figures[title].legends
        names = [text.get_text() for text in legend.texts]
        assert legend.legend_handles[names.index("max")].get_color() == expected_color


def test_curves_differ_without_colour():
    labels = np.arange(20) % 2
    scores = np.random.default_rng(0).normal(size=(20, 14)) + labels[:, None]
    handles, _ = multibio.measure(scores, labels=labels)._plots.create_legend()
    assert len({(line.get_linestyle(), line.get_marker()) for line in handles}) == 14


def test_det_is_over_scored_trials_and_roc_over_all():
    scores = {"face": [3, 1, None, None, 2, 0, 0, None]}
    plots = multibio.measure(scores, labels=[1, 1, 1, 1, 0, 0, 0, 0])._plots
    figures = dict(iter_journal_figures(plots))
    det_points = norm.cdf(figures["DET"].axes[0].lines[0].get_xydata())
    roc_points = figures["ROC"].axes[0].lines[0].get_xydata()
    # At a threshold of 1.5
    assert np.isclose(det_points, [1 / 3, 1 / 2]).all(axis=1).any()
    assert np.isclose(roc_points, [1 / 4, 25]).all(axis=1).any()


def test_tables_escape_markup_characters():
    assert (
        r"50\% a\_b \& \$x\$ \textbackslash{}input\{y\} \textless{}b\textgreater{}\textbar{} & {[}1"
        in format_latex_table([["a", "b"], [MARKUP_NAME, "[1"]])
    )
    markdown = format_markdown_table([["a"], [MARKUP_NAME]])
    assert r"| 50% a\_b \& \$x\$ \\input{y} \<b\>\| |" in markdown


def test_save_replaces_only_its_own_figures(result, tmp_path):
    names = {path.name for path in result.save(tmp_path, figures="pdf")}
    assert {"det.pdf", "fmr-sum-by-site.pdf", "results.tex", "sum-by-site.md"} <= names
    assert b"/Type3" not in (tmp_path / "figures/det.pdf").read_bytes()
    (tmp_path / "figures/det.svg").write_text("mine")
    with pytest.raises(multibio.InputError, match="may be your own"):
        result.save(tmp_path, figures="svg")
    result.save(tmp_path)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["det.svg"]
