"""Each alert rule on made-up series, with `promtool test rules`. test_monitoring.py gives them the real ones."""

import subprocess

import pytest
import yaml
from manual import ROOT

FILE = ROOT / "deploy/monitoring/alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]}


def per_minute(count):
    return f"0+{count}x90"


# A series has a value for each minute, and the alerts are read after 80.
ONCE_LATELY, ONCE_LONG_AGO, BRIEFLY = "0x77 1x12", "0x5 1x84", "0x76 5 9x12"
BUILD, COOLING, COOL_DOWNS = (
    "bridge_build_info",
    'bridge_backend_cooling{backend="b"}',
    'bridge_cool_downs_total{backend="b"}',
)
FAILED = 'bridge_failures_total{model="m",outcome="vendor_error"}'
FAILED_EARLY = 'bridge_failures_total{outcome="overloaded"}'
REJECTED = 'bridge_failures_total{model="m",outcome="vendor_key_rejected"}'
COMPLETED = 'bridge_turns_total{model="m",outcome="completed"}'
REFUSED = 'bridge_turns_total{model="m",outcome="invalid_value"}'
FALLBACKS = 'bridge_fallbacks_total{model="m",fallback="spare"}'
EDITED = 'bridge_rebuilds_total{backend="b",reason="edited"}'
OTHER_CHOICE = 'bridge_rebuilds_total{backend="b",reason="other_choice"}'
DETACHED = 'bridge_rebuilds_total{backend="b",reason="detached"}'
CONTINUED = 'bridge_threads_total{backend="b",thread="continued"}'
EVICTED = 'bridge_store_removals_total{tenant="t",reason="evicted"}'
EXPIRED = 'bridge_store_removals_total{tenant="t",reason="expired"}'
NO_ROOM, STORE_ERRORS = 'bridge_store_refusals_total{tenant="t"}', "bridge_store_errors_total"

# The alert, the series, and then the labels and the summary that it must have.
FIRING = [
    ("BridgeDown", {"up": "1x10 0x79", BUILD: "1x10"}, {"instance": "a:1"}, "The bridge at a:1 does not answer"),
    (
        "BridgeTurnsFailing",
        {FAILED: per_minute(6), COMPLETED: per_minute(94), REFUSED: per_minute(900)},
        {"model": "m"},
        "Over 5% of the turns of m fail",
    ),
    ("BridgeTurnsFailing", {FAILED_EARLY: per_minute(1)}, {}, "Turns fail before they reach a model"),
    (
        "BridgeVendorRejectsSettings",
        {REJECTED: ONCE_LATELY},
        {"model": "m", "outcome": "vendor_key_rejected"},
        "A turn has failed with vendor_key_rejected",
    ),
    (
        "BridgeUsingFallback",
        {FALLBACKS: per_minute(1)},
        {"model": "m", "fallback": "spare"},
        "spare keeps answering in place of m",
    ),
    (
        "BridgeBackendCooling",
        {COOLING: "1x90", COOL_DOWNS: per_minute(2)},
        {"backend": "b"},
        "The backend b keeps failing",
    ),
    (
        "BridgeRebuildingOften",
        {EDITED: per_minute(26), CONTINUED: per_minute(74)},
        {"backend": "b"},
        "Over 25% of the follow-up turns at b start a new vendor conversation",
    ),
    (
        "BridgeStoreEvicting",
        {EVICTED: ONCE_LATELY},
        {"tenant": "t"},
        "Responses of the tenant t are evicted before they expire",
    ),
    ("BridgeStoreFull", {NO_ROOM: ONCE_LATELY}, {"tenant": "t"}, "The store has no room for the tenant t"),
    (
        "BridgeStoreFailing",
        {STORE_ERRORS: per_minute(1)},
        {"instance": "a:1"},
        "The bridge at a:1 cannot use its store",
    ),
]
QUIET = [
    ("BridgeDown", "it is up", {"up": "1x90", BUILD: "1x90"}),
    ("BridgeDown", "it restarts", {"up": "1x79 0 1x9", BUILD: "1x79 _ 1x9"}),
    ("BridgeDown", "the target is no bridge", {"up": "0x90"}),
    ("BridgeTurnsFailing", "few fail", {FAILED: per_minute(4), COMPLETED: per_minute(96)}),
    ("BridgeTurnsFailing", "the only turn has failed", {FAILED: "0x69 1x20"}),
    ("BridgeVendorRejectsSettings", "it was mended", {REJECTED: ONCE_LONG_AGO}),
    ("BridgeVendorRejectsSettings", "the error is another", {FAILED: per_minute(1)}),
    ("BridgeUsingFallback", "the outage was short", {FALLBACKS: "0x70 5 9x18"}),
    ("BridgeBackendCooling", "nobody has asked since", {COOLING: "1x90", COOL_DOWNS: ONCE_LONG_AGO}),
    ("BridgeBackendCooling", "it has recovered", {COOLING: "1x78 0x11", COOL_DOWNS: per_minute(2)}),
    ("BridgeRebuildingOften", "most turns continue", {EDITED: per_minute(24), CONTINUED: per_minute(76)}),
    ("BridgeRebuildingOften", "there are few turns", {EDITED: per_minute(0.2)}),
    ("BridgeRebuildingOften", "the client asks for it", {DETACHED: per_minute(50), OTHER_CHOICE: per_minute(50)}),
    ("BridgeStoreEvicting", "responses expire", {EXPIRED: per_minute(9), EVICTED: ONCE_LONG_AGO}),
    ("BridgeStoreFull", "room was made", {NO_ROOM: ONCE_LONG_AGO}),
    ("BridgeStoreFailing", "Redis fails over", {STORE_ERRORS: BRIEFLY}),
]


def with_target(series):
    name, _, labels = series.removesuffix("}").partition("{")
    return f'{name}{{job="j",instance="a:1",{labels}}}'


def assert_alerts(alert, series, expected, directory):
    test = {
        "interval": "1m",
        "input_series": [{"series": with_target(name), "values": values} for name, values in series.items()],
        "alert_rule_test": [{"eval_time": "80m", "alertname": alert, "exp_alerts": expected}],
    }
    path = directory / "test.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(FILE)], "tests": [test]}))
    subprocess.run(["promtool", "test", "rules", path], check=True)


@pytest.mark.parametrize(("alert", "series", "labels", "summary"), FIRING, ids=[case[0] for case in FIRING])
def test_an_alert_fires(alert, series, labels, summary, tmp_path):
    rule = RULES[alert]
    labels = {"job": "j", **labels, **rule["labels"]}
    expected = {"exp_labels": labels, "exp_annotations": rule["annotations"] | {"summary": summary}}
    assert_alerts(alert, series, [expected], tmp_path)


@pytest.mark.parametrize(("alert", "when", "series"), QUIET, ids=[f"{alert} when {when}" for alert, when, _ in QUIET])
def test_an_alert_stays_quiet(alert, when, series, tmp_path):
    assert_alerts(alert, series, [], tmp_path)


def test_every_alert_has_both_kinds_of_case():
    assert {case[0] for case in FIRING} == {case[0] for case in QUIET} == set(RULES)
