//! Plans are stored, so the fixtures here are only ever added to.

use baton_rollout::*;

const FORMAT_1: &str = include_str!("plan-format-1.json");

#[test]
fn a_format_1_plan_opens_with_nothing_lost() {
    let plan: Plan = serde_json::from_str(FORMAT_1).unwrap();
    assert_eq!(plan.stable().map(|entry| entry.version), Some(3));
    assert_eq!(serde_json::to_value(&plan).unwrap(), FORMAT_1.parse::<serde_json::Value>().unwrap());
}

#[test]
fn a_plan_with_a_withdrawn_precision_opens_with_nothing_lost() {
    let text = include_str!("plan-format-1-precision.json");
    let plan: Plan = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_value(&plan).unwrap(), text.parse::<serde_json::Value>().unwrap());
}

#[test]
fn a_later_format_is_refused_with_advice() {
    let later = FORMAT_1.replace(r#""format": 1"#, r#""format": 2"#);
    assert!(serde_json::from_str::<Plan>(&later).unwrap_err().to_string().contains("use a newer image"));
}

#[test]
fn a_report_from_a_later_release_can_be_read() {
    let text = r#"{"plan": 4, "novelty": 1, "entries": [{"id": "a", "version": 1, "state": "Failed",
        "failure": {"reason": "Novel", "message": "kept"}}]}"#;
    let report: Report = serde_json::from_str(text).unwrap();
    assert_eq!(report.entries[0].failure, Some(Failure::new(Reason::Internal, "kept")));
}
