//! Bounds what a pod's answers can put into a plan or a status.

use baton_rollout::{Failure, Listing, MAX_VERSIONS, Report};

use super::admin::AskError;
use crate::status::clip;

/// A replica may hold one plan's entries while it unloads another's.
const MAX_ENTRIES: usize = 4 * MAX_VERSIONS;
const MAX_TOKEN_BYTES: usize = 128;

fn is_token(text: &str) -> bool {
    text.len() <= MAX_TOKEN_BYTES && text.chars().all(|character| character.is_ascii_graphic())
}

/// Also refuses the report of another model's pod that has taken over an address.
pub fn report(mut report: Report, model: &str) -> Result<Report, AskError> {
    let digests = report.entries.iter().filter_map(|entry| entry.digest.as_ref());
    let well_formed = digests
        .chain(report.crashes.iter().map(|crash| &crash.digest))
        .chain([&report.boot])
        .all(|it| is_token(it));
    // A pod that has read no plan does not know its model's name.
    let is_ours = report.model == model || report.plan == 0;
    if !is_ours || report.entries.len().max(report.crashes.len()) > MAX_ENTRIES || !well_formed {
        return Err(AskError::Malformed);
    }
    for failure in report.entries.iter_mut().filter_map(|entry| entry.failure.as_mut()) {
        failure.message = clip(&failure.message);
    }
    report.history = Vec::new();
    Ok(report)
}

pub fn listing(listing: Result<Listing, Failure>) -> Result<Result<Listing, Failure>, AskError> {
    let mut listing = match listing {
        Ok(listing) => listing,
        Err(failure) => return Ok(Err(Failure::new(failure.reason, clip(&failure.message)))),
    };
    if !listing.versions.iter().all(|listed| is_token(&listed.fingerprint)) {
        return Err(AskError::Malformed);
    }
    let waits = listing.versions.iter_mut().filter_map(|listed| listed.incomplete.as_mut());
    for text in waits.chain(&mut listing.ignored) {
        *text = clip(text);
    }
    Ok(Ok(listing))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vetted(model: &str, entry: Value) -> Result<Report, AskError> {
        let mut full = json!({"id": "a", "version": 1, "state": "Failed"});
        full.as_object_mut().unwrap().extend(entry.as_object().unwrap().clone());
        report(serde_json::from_value(json!({"model": model, "plan": 1, "entries": [full]})).unwrap(), "m")
    }

    #[test]
    fn a_report_cannot_bloat_a_plan_or_speak_for_another_model() {
        assert_eq!(vetted("other", json!({})), Err(AskError::Malformed));
        assert_eq!(vetted("m", json!({"digest": "f".repeat(200)})), Err(AskError::Malformed));
        let report = vetted("m", json!({"failure": {"reason": "InvalidModel", "message": "x".repeat(9999)}}));
        assert_eq!(report.unwrap().entries[0].failure.as_ref().unwrap().message.len(), 1000);
    }
}
