import numpy as np
import pytest
from branches import static
from reference import cross_coupled

import gpbeh as gb


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
def test_the_plot_shows_each_output_with_its_error():
    data = cross_coupled(80)
    data = gb.Record(data.u, data.y, dt=0.5, y_names=data.y_names)
    model = gb.fit(data, kernel="linear()", lag=2)
    ahead = model.predict(data)
    axes = gb.plot.prediction(ahead, data).axes
    measured, predicted = axes[2].lines
    assert [each.get_ylabel() for each in axes] == ["level", "error", "flow", "error"]
    np.testing.assert_allclose(
        measured.get_xydata(), np.column_stack([0.5 * np.arange(2, 80), data.y[2:, 1]])
    )
    np.testing.assert_allclose(predicted.get_ydata(), ahead.mean[:, 1])
    assert axes[2].collections[0].get_paths()[0].vertices[:, 1].max() == ahead.interval(0.9)[1][:, 1].max()
    bare = gb.plot.prediction(model.simulate(data.u[2:], past=data[:2], paths=0)).axes
    assert [(len(each.lines), len(each.collections)) for each in bare] == [(1, 0), (1, 0)]


def test_a_systems_plots_show_its_numbers():
    system = gb.identify(gb.examples.valve(400), lag=6)
    kept, dropped = gb.plot.singular_values(system).axes[0].lines
    np.testing.assert_allclose(np.append(kept.get_ydata(), dropped.get_ydata()), system.singular_values)
    assert len(kept.get_ydata()) == system.order
    np.testing.assert_allclose(
        gb.plot.poles(system).axes[0].collections[0].get_offsets() @ [1, 1j], system.poles
    )
    u, phi = gb.plot.nonlinearity(system).axes[0].lines[0].get_data()
    np.testing.assert_allclose(phi, system.nonlinearity(u)[:, 0])


def test_contributions_effects_and_calibration(tmp_path):
    data, truth = static(np.random.default_rng(0), 150)
    data = gb.Record(data.u, data.y, u_names=["$a", "b^$"])
    parts = gb.decompose(gb.fit(data, kernel="rbf", lag=0), data)
    over_time = gb.plot.contributions(parts, path=tmp_path / "time.png")
    np.testing.assert_array_equal(over_time.axes[2].lines[0].get_ydata(), parts.contributions["b^$"][:, 0])
    assert over_time.axes[1].get_ylim()[1] > parts.contributions["b^$"].max()
    along, curve = gb.plot.effects(parts, path=tmp_path / "effects.png").axes[0].lines[1].get_data()
    assert np.std(curve - along**2) < 0.1
    checked = gb.plot.calibration(parts, {"b^$": truth[:, 1]}, path=tmp_path / "truth.png")
    assert checked.axes[0].get_title("left").startswith("b^$: NRMSE 0.0")
    for wrong, words in (({"c": truth[:, 0]}, "some of the keys"), ({"$a": truth[:9, 0]}, "has 9 rows")):
        with pytest.raises(ValueError, match=words):
            gb.plot.calibration(parts, wrong, path=tmp_path / "truth.png")
    with pytest.raises(ValueError, match="output must be one of"):
        gb.plot.effects(parts, output="level")
