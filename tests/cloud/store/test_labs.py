"""Lab results and clinics' steps: in the worklist, the notices, the cascade and the exports."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from fhir.resources.R4B.bundle import Bundle as FhirBundle

from benchmarks.rig.seed import made_up_diagnosis
from cxrelay.protocol.follow_ups import StepKind
from cxrelay_cloud.exports import export
from cxrelay_cloud.store import cases
from cxrelay_cloud.store.clinical import cascade, follow_ups, notices, programme, reviews, worklist
from cxrelay_cloud.store.clinical.cascade import Cascade
from cxrelay_cloud.store.clinical.programme import LabTally
from cxrelay_cloud.store.clinical.truth import by_lab
from cxrelay_cloud.store.clinical.worklist import Filter
from tests.stores import (
    add,
    add_lab,
    follow_up,
    judge,
    made_up_bundle,
    now,
    strike_out,
    withdraw,
)

TB = "tuberculosis"


def listed(store, size=9, after=None, **wanted):
    return [case.id for case in worklist.page(store, None, Filter(**wanted), size, after)]


def test_a_positive_result_leads_the_queue_until_a_clinician_acts(store):
    urgent = add(store, "normal", scores={"pneumothorax": 0.9})
    passed, cleared, void = add(store, "normal"), add(store), add(store)
    judge(store, cleared, [], "Scars"), withdraw(store, void)
    assert listed(store, state="all", finding=TB) == []
    assert listed(store, state="all", finding="@none") == [cleared.id, passed.id]
    for case in (passed, cleared, void):
        add_lab(store, case, TB, "positive", "Xpert")
    add_lab(store, passed, TB, "negative", "Smear")

    queue = [passed.id, cleared.id, void.id, urgent.id]
    assert (listed(store, state="open"), worklist.waiting(store, None)) == (queue, 4)
    assert [listed(store, 1, each, state="open") for each in queue] == [
        *([it] for it in queue[1:]),
        [],
    ]
    assert listed(store, state="open", finding=TB) == queue[:3]
    assert listed(store, state="all", finding="@none") == []
    details = now(store, passed)
    assert (len(details.record.labs), reviews.suggested(details)) == (2, (TB,))
    assert notices.pending(store, passed).verdict.label == TB

    judge(store, passed, [TB]), withdraw(store, void)
    strike_out(store, cleared, *now(store, cleared).labs)
    assert listed(store, state="open") == [urgent.id]
    assert now(store, cleared).record.verdict.by == "Reader"


@pytest.mark.parametrize(
    ("outcomes", "truth"),
    [
        (["trace", "negative"], {TB: True}),
        (["invalid"], {}),
        (["negative", "invalid"], {TB: False}),
        (["struck", "negative"], {TB: False}),
        (["struck"], {}),
    ],
)
def test_only_a_result_that_says_something_is_the_truth(store, outcomes, truth):
    case = add(store)
    for each in outcomes:
        lab = add_lab(store, case, TB, each.replace("struck", "positive"))
        if each == "struck":
            strike_out(store, case, lab)
    assert by_lab(now(store, case).labs) == truth


def test_a_rescore_renews_the_agreement_and_reaches_the_clinic_if_it_is_more_urgent(store):
    def rescore(case, label):
        diagnosis = made_up_diagnosis(made_up_bundle(), case.key, label)
        cases.revise(store, {now(store, case).case: diagnosis}, notices.post_if_raised)

    raised, lowered, tested = add(store, "normal"), add(store), add(store, "normal")
    for test in ("Xpert", "Culture"):
        add_lab(store, tested, TB, True, test)
    assert programme.programme(store, None, 1).labs == {TB: LabTally(1, 0)}
    rescore(raised, TB), rescore(lowered, "normal"), rescore(tested, TB)
    assert programme.programme(store, None, 1).labs == {TB: LabTally(1, 1)}
    assert notices.pending(store, lowered) is None
    rescore(raised, "normal")
    assert notices.pending(store, raised).verdict.label == TB


def test_the_cascade_counts_each_step_by_the_day_of_the_film(store):
    today = datetime.now(UTC).date()
    untested, sampled, failed, clear, sick, treated, void, old = (add(store) for _ in range(8))
    passed = add(store, "normal")
    for case in (sampled, passed, void):
        follow_up(store, case, StepKind.SPUTUM_TAKEN)
    follow_up(store, treated, StepKind.TREATMENT_STARTED)
    follow_up(store, old, taken_on=today - timedelta(40))
    outcomes = {failed: "invalid", clear: "negative", sick: "trace", treated: "positive"}
    for case, outcome in outcomes.items():
        add_lab(store, case, TB, outcome)
    strike_out(store, untested, add_lab(store, untested, TB, "positive"))
    withdraw(store, void)

    (found,) = cascade.by_site(store, None, today, today).values()
    assert found == Cascade(7, 6, 6, 1, 6, 3, 2, 1, 1, 3, 1)
    assert (found.yield_, found.number_needed_to_screen) == (2 / 7, 3.5)
    assert listed(store, waiting="sputum", dated="film", since=today) == [untested.id]
    assert listed(store, waiting="treatment") == [sick.id]
    (earlier,) = cascade.by_site(store, None, today - timedelta(40), today - timedelta(1)).values()
    assert (earlier.screened, earlier.waiting_for_sputum, earlier.yield_) == (1, 1, 0)


def test_steps_join_in_any_order_and_go_with_an_erased_case(store):
    first = follow_up(store, case := add(store), StepKind.REFERRED)
    struck = first.steps[0].model_copy(update={"struck_out": True})
    later = first.model_copy(
        update={"edition": first.edition + 1, "steps": (struck,), "needs_attention": True}
    )
    for each in (later, first):
        assert follow_ups.file(store, case.address, each)
    assert (follow_ups.steps_of(store, case), now(store, case).case.is_unacknowledged) == ([], True)
    assert not follow_ups.file(store, case.address, first.model_copy(update={"case": "f" * 32}))
    reviews.erase(store, case, "Admin")
    follow_up(store, case, StepKind.SPUTUM_TAKEN)
    assert follow_ups.steps_of(store, case) == []


def test_every_export_has_the_standing_the_results_the_profile_and_the_films_day(store):
    diagnosis = made_up_diagnosis(made_up_bundle(), (case := add(store)).key, "normal")
    result = diagnosis.result.model_copy(update={"profile": "abc"})
    day = case.taken_on - timedelta(3)
    follow_up(store, case, taken_on=day)
    strike_out(store, case, add_lab(store, case, "covid", True))
    add_lab(store, case, TB, "rifampicin_resistant", "Xpert", specimen="S1", date=day)
    cases.revise(store, {case: replace(diagnosis, result=result)})
    files = {
        name: b"".join(export(store, None, Filter(), name)) for name in ("jsonl", "csv", "fhir")
    }

    record = json.loads(files["jsonl"])
    (row,) = csv.DictReader(StringIO(files["csv"].decode("utf-8-sig"), ""))
    _, report, *_, void, lab = (
        it.resource for it in FhirBundle.model_validate_json(files["fhir"]).entry
    )
    headline = "Lab positive: tuberculosis, rifampicin resistant"
    assert (record["headline"], row["headline"], report.conclusion) == (headline,) * 3
    assert (record["verdict"]["label"], row["verdict_label"]) == (TB, TB)
    assert [(each["positive"], each["specimen"]) for each in record["labs"]] == [(True, "S1")]
    assert (row["lab_tuberculosis"], row["lab_covid"], row["profile"]) == ("positive", "", "abc")
    assert (row["taken_on"], str(report.effectiveDateTime)[:10]) == (str(day),) * 2
    assert (report.extension[1].valueString, void.status) == ("abc", "entered-in-error")
    assert (lab.specimen.identifier.value, lab.interpretation[0].coding[0].code) == ("S1", "POS")
