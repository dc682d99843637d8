import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cxrelay.model.bundle import Bundle
from tests.films import another_chest, chest, saved
from tests.processes import cxrelay, json_lines

MARKUP = "<img src=x onerror=alert(1)>"


def evaluated(data, report, *options):
    cxrelay("evaluate", "default", data, "--out", report, *options)
    return json.loads(report.with_suffix(".json").read_text())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One chest under two labels, and a file that is no film."""
    root = tmp_path_factory.mktemp("site")
    rows = ["path,label,source,group"]
    for number in range(12):
        (folder := root / ("Normal", "TB")[number % 2]).mkdir(exist_ok=True)
        (folder / f"{number}.png").write_bytes(saved(another_chest(number)))
        rows.append(f"{folder.name}/{number}.png,{folder.name},{MARKUP},{number // 3}")
    (root / "TB" / f"{MARKUP}.png").write_bytes(saved(np.invert(chest())))
    (root / "list.csv").write_text("\n".join([*rows, f"TB/{MARKUP}.png,TB,,9"]))
    (root / "boxes.csv").write_text("path,x0,y0,x1,y1\nTB/1.png,0,0,1,1")
    return root


@pytest.fixture(scope="module")
def report(site, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "new folder" / "report.html"
    return path, evaluated(site / "list.csv", path)


def test_the_figures_are_those_of_diagnose_with_a_refusal_wrong(site, report):
    _, figures = report
    results = {
        label: json_lines("diagnose", site / folder, "--json", "--backend", "cpu")
        for label, folder in (("normal", "Normal"), ("tuberculosis", "TB"))
    }
    assert (figures["films"], figures["patients"], figures["refused"]) == (13, 5, 1)
    for label, row in figures["confusion"].items():
        called = [each["label"] or "refused" for each in results[label]]
        assert row == [called.count(column) for column in figures["confusion_columns"]]
    right = sum(each["label"] == label for label in results for each in results[label])
    assert figures["accuracy"] == pytest.approx(right / 13, abs=1e-4)
    assert figures["heat_map_peak"]["in_lesion"] == {"films": 1, "share": 1, "by_chance": 1}
    assert figures["sources"][MARKUP]["films"] == 12
    assert "negative" in figures["refusals"][0]["reason"]


def test_the_report_needs_nothing_else_and_shows_names_as_text(report, page):
    path, figures = report
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [path.as_uri()]
    assert f"{MARKUP} (12)" in page.inner_text("main")
    assert page.locator("svg").count() == 2
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    errors, maps = len(figures["worst_errors"]), len(widths) - len(figures["worst_errors"])
    assert widths == [224] * maps + [448] * errors != []
    assert page.locator("h2").first.inner_text() == "What the clinic is told"
    assert maps == len(Bundle().manifest.members) * page.locator("h3").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_report_has_a_table_of_thresholds_and_prints_every_column(report, page):
    path, figures = report
    assert [row["wanted_sensitivity"] for row in figures["threshold_table"]] == [None, 0.8, 0.85]
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 960})  # A4, less a printer's margins
    page.goto(path.as_uri())
    assert page.locator("#thresholds tr").count() == 4
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    edges = "[...document.querySelectorAll('th, td')].map(it => it.getBoundingClientRect().right)"
    assert max(page.evaluate(edges)) <= 680


def test_two_models_stand_side_by_side_and_each_opens_in_full(site, page, tmp_path):
    other = tmp_path / MARKUP
    other.symlink_to(Bundle().folder)
    cxrelay("evaluate", "default", other, site, cwd=tmp_path)
    first, second = json.loads((tmp_path / "report.json").read_text())["models"]
    assert first["confusion"] == second["confusion"]
    page.goto((tmp_path / "report.html").as_uri())
    rows = page.locator("table").first.locator("tr").all_inner_texts()[1:]
    assert [f"{first['accuracy']:.1%}" in row for row in rows] == [True, True]
    assert MARKUP in rows[1]
    page.locator(".model > summary").last.click()
    assert page.get_by_text("Worst errors").last.is_visible()


def test_several_data_sets_with_finding_columns_make_one_report(site, tmp_path):
    rows = {"hill": ["normal,0,a", "other,1,b"], "coast": ["other,,a", "other,0,b"]}
    for (name, cells), folder in zip(rows.items(), ("Normal", "TB"), strict=True):
        films = sorted(site.glob(f"{folder}/[0-9]*"))[:2]
        lines = [f"{film},{name},{each}" for film, each in zip(films, cells, strict=True)]
        header = "path,source,label,pneumonia,group"
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines]))
    said = cxrelay("evaluate", "default", "hill.csv", "coast.csv", cwd=tmp_path).stdout
    figures = json.loads((tmp_path / "report.json").read_text())
    assert (figures["data"], figures["patients"]) == ("hill.csv with coast.csv", 4)
    pneumonia = figures["findings"]["pneumonia"]
    assert (pneumonia["cases"], pneumonia["controls"]) == (1, 2)
    assert (figures["diseased_films"], list(figures["confusion"])) == (3, ["normal"])
    assert figures["sources"]["coast"]["accuracy"] is None
    assert "of normal films pass" in said.splitlines()[1]
    assert "From coast: 2 films" in said


def test_a_folder_per_label_is_evaluated_without_tensorflow(site, report, tmp_path):
    script = (
        "import sys; sys.modules.update(keras=None, tensorflow=None, tqdm=None, sqlalchemy=None)"
    )
    script += "; from cxrelay.cli import main; main()"
    command = [sys.executable, "-c", script, "evaluate", Bundle().folder, site]
    subprocess.run(command, check=True, cwd=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["confusion"] == report[1]["confusion"]


def test_a_sites_profile_goes_to_a_new_bundle_that_no_device_must_change_for(data, tmp_path):
    new = tmp_path / "new"
    options = "--source", "shenzhen", "--split", "val", "--sensitivity", 0.97, "--new-bundle", new
    figures = evaluated(
        data / "xray", tmp_path / "report.html", *options, "--screen-for", "tuberculosis"
    )
    assert figures["profile"] == Bundle(new).profile.id
    assert figures["thresholds"]["screen_for"] == "tuberculosis"
    assert (figures["bundle"], figures["thresholds_set_on"]) == (Bundle(new).id, "same")
    assert figures["labels"]["tuberculosis"]["flagged"] >= 0.97
    assert figures["triage"]["tuberculosis_sputum_test"] >= 0.97
    assert Bundle(new).id != Bundle().id
    assert Bundle(new).stem_id == Bundle().stem_id
    assert "sensitivity of 97.0%" in (new / "MODEL_CARD.md").read_text()
    (result,) = json_lines(
        "diagnose", figures["worst_errors"][0]["file"], "--json", "--bundle", new
    )
    assert result["headline"] == figures["worst_errors"][0]["headline"]
    assert result["profile"] == figures["profile"]
    renamed = tmp_path / "renamed"
    cxrelay("findings", new, "--on", "covid", "--new-bundle", renamed)
    assert "covid" in Bundle(renamed).rules.named
    assert Bundle(renamed).profile.ensemble == Bundle(new).profile.ensemble


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--split", "test"], "no films in the split test"),
        (["--source", "elsewhere"], "no films from 'elsewhere'"),
        (["no-such-films"], "no model or data at no-such-films"),
        (["default"], "default is a model, so it goes before"),
        (["--sensitivity", "0.9"], "go together"),
        (["--sensitivity", "0.9", "--new-bundle", "new"], "3 more of tuberculosis"),
        (["--screen-for", "tuberculosis"], "goes with --sensitivity"),
        (["--sensitivity", "0.6", "--new-bundle", "/"], "not empty"),
        (["--out", "report.json"], "names the HTML report"),
    ],
)
def test_a_request_that_cannot_be_met_names_the_cause(site, start, tmp_path, options, cause):
    command = start("evaluate", "default", site, *options)
    assert command.wait_for_output(cause)
    assert command.process.wait(60) != 0
    assert not list(tmp_path.glob("report.*"))


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["defualt", "."], "no model or data at defualt"),
        ([".", "."], ". is not a model"),
        (["default"], "name the DATA"),
    ],
)
def test_a_missing_model_or_data_set_is_named(tmp_path, paths, cause):
    assert cause in cxrelay("evaluate", *paths, check=False, cwd=tmp_path).stderr


def test_a_label_that_the_bundle_lacks_is_named(site, tmp_path):
    shutil.copytree(site / "TB", tmp_path / "Fibrosis")
    done = cxrelay("evaluate", "default", tmp_path, check=False, cwd=tmp_path)
    assert "no label 'fibrosis'. Its labels are covid, normal" in done.stderr
