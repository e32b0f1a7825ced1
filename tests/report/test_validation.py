import json
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import cross_coupled
from scipy.signal import lfilter
from scipy.stats import chi2, kstest

import gpbeh as gb
from gpbeh.report.correlations import input_correlation, whiteness

TRAIN, TEST = gb.examples.valve(800).split(0.6)


def test_scores_equal_a_direct_computation_and_the_verdict_follows_them():
    model = gb.identify(TRAIN)
    found = gb.validate(model, TEST, train=TRAIN, steps=5, past=20)
    table, y = found.table.set_index("prediction"), TEST.y[20:]
    for label, mean, held in (
        ("one step", model.predict(TEST, start=20).mean, TEST.y[19:-1]),
        ("free run", model.simulate(TEST[20:], past=TEST[:20], paths=0).mean, TEST.y[19]),
    ):
        fits = [100 * (1 - np.sqrt(np.mean((y - each) ** 2)) / y.std()) for each in (mean, held)]
        assert_allclose(table.loc[label, ["fit", "hold_fit"]].astype(float), fits)
    assert (table["fit"] > table["linear_fit"] + 10).all() and "5 steps" in table.index
    assert found.verdicts[0].grade == "good" and "lower than that of the best linear model." in str(found)
    json.dumps(found.to_dict())


def test_a_model_that_misses_the_input_s_effect_is_called_poor():
    found = gb.validate(gb.fit(TRAIN, kernel="linear", lag=0), TEST)
    assert found.verdicts[0].grade == "poor"
    assert all(words in str(found) for words in ("still follow command", "not white", "beaten by"))


def test_the_tests_have_their_stated_level_under_a_slow_input():
    white, crossed = [], []
    for seed in range(300):
        e, u = np.random.default_rng(seed).standard_normal((2, 600))
        white.append(whiteness("y", e).p_value)
        crossed.append(
            input_correlation("y", lfilter([1], [1, -0.6], e), "u", lfilter([1], [1, -0.9], u)).p_value
        )
    assert kstest(white, "uniform").pvalue > 0.01 and 0.01 < np.mean(np.array(crossed) < 0.05) < 0.09
    e = e - e.mean()
    lags = np.arange(1, 26)
    ljung_box = 600 * 602 * np.sum((np.correlate(e, e, "full")[599 + lags] / (e @ e)) ** 2 / (600 - lags))
    assert white[-1] == pytest.approx(chi2.sf(ljung_box, 25))


@pytest.mark.parametrize("fit", [gb.identify, lambda data: gb.fit(data, lag=3)])
def test_gaps_and_excursions_in_the_test(fit):
    u, y = TEST.u, TEST.y
    u[100:110], y[110:112], y[200], u[300:303] = np.nan, np.nan, np.nan, 9.0
    found = gb.validate(model := fit(TRAIN), gb.Record(u, y), past=20)
    assert found.outside == [("command", 300, 303)] and "first at row 300" in str(found)
    mean, whole = found.runs["free run"].mean, model.simulate(TEST[20:], past=TEST[:20], paths=0).mean
    assert np.isnan(mean[80:90]).all() and not np.isnan(mean[95:]).any()
    assert_allclose(mean[200:280], whole[200:280], atol=0.02)


def test_the_page_is_self_contained_and_names_stay_text(tmp_path):
    names = {
        "u_names": ["<script>alert(1)</script>", r"$\oops$"],
        "y_names": ['"><img src=x>', "{{ 7 * 7 }}"],
    }
    train, test = (gb.Record(each.u, each.y, **names) for each in cross_coupled(260).split(0.6))
    gb.validate(gb.fit(train, lag=1), test, train=train).to_html(path := tmp_path / "page.html", title="<b>")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed(path.read_text("utf-8"))
    sources = [value for _, attributes in tags for name, value in attributes if name in ("src", "href")]
    assert len(sources) == 6 and all(each.startswith("data:image/png") for each in sources)
    assert not {"script", "b"} & {tag for tag, _ in tags} and not plt.get_fignums()
    assert all(name in "".join(texts) for name in train.names)


def test_records_that_cannot_judge_a_model_and_a_logger_s_code():
    model, y = gb.identify(TRAIN), TEST.y
    rest = model.simulate(np.zeros(200), past=TRAIN, paths=2).paths[0, 100:]
    for found in (gb.validate(model, gb.Record(np.zeros(100), rest)), gb.validate(model, TRAIN, train=TRAIN)):
        assert found.verdicts[0].grade == "untested"
    y[100] = -9999
    with pytest.warns(UserWarning, match="9999"):
        assert gb.validate(model, gb.Record(TEST.u, y)).verdicts[0].grade == "good"


@pytest.mark.filterwarnings("ignore::gpbeh.ExtrapolationWarning")
def test_a_long_record_is_scored_on_fewer_paths_to_the_same_figures():
    model, test = gb.fit(TRAIN, kernel="linear", lag=2), gb.examples.valve(40_000, seed=3)
    found, full = gb.validate(model, test, train=TRAIN), model.predict(test, 10, start=50).score(test)
    assert len(found.runs["10 steps"].paths) < 50
    own = found.scores["10 steps"]
    assert_allclose([own.coverage, own.crps], [full.coverage, full.crps], rtol=0.02)
