//! Checks on pods' answers, beyond the planner's own, which bounds the text and digests that it keeps.

use baton_rollout::{Failure, Listing, Report};

use super::admin::AskError;

/// Fingerprints are stored in the plan as they come.
const MAX_FINGERPRINT_BYTES: usize = 128;
/// So is a history's record. The fullest that Baton writes is well under this.
const MAX_RECORD_BYTES: usize = 512 << 10;

/// Refuses the report of another model's pod that has taken over an address.
pub fn report(report: Report, model: &str) -> Result<Report, AskError> {
    // A pod that has read no plan does not know its model's name.
    let is_ours = report.model == model || report.plan == 0;
    is_ours.then(|| Report { history: Vec::new(), ..report }).ok_or(AskError::Malformed)
}

pub fn listing(listing: Result<Listing, Failure>) -> Result<Result<Listing, Failure>, AskError> {
    let versions = listing.as_ref().map_or(&[][..], |listing| &listing.versions);
    let fits = versions.iter().all(|listed| listed.fingerprint.len() <= MAX_FINGERPRINT_BYTES);
    let mut records =
        listing.iter().flat_map(|listing| &listing.history).map(|it| serde_json::to_vec(&it.record));
    let fits = fits && records.all(|record| record.is_ok_and(|bytes| bytes.len() <= MAX_RECORD_BYTES));
    fits.then_some(listing).ok_or(AskError::Malformed)
}

#[cfg(test)]
mod tests {
    use baton_rollout::Listed;

    use super::*;

    #[test]
    fn a_pod_cannot_speak_for_another_model() {
        let of = |model: &str| report(Report { model: model.into(), plan: 1, ..Report::default() }, "m");
        assert!(of("m").is_ok());
        assert_eq!(of("other"), Err(AskError::Malformed));
    }

    #[test]
    fn a_listing_cannot_bloat_the_plan() {
        let with = |bytes| {
            let listed = Listed { version: 1, fingerprint: "f".repeat(bytes), incomplete: None };
            listing(Ok(Listing { versions: vec![listed], ..Listing::default() }))
        };
        assert!(with(MAX_FINGERPRINT_BYTES).is_ok());
        assert_eq!(with(MAX_FINGERPRINT_BYTES + 1), Err(AskError::Malformed));
    }

    #[test]
    fn nor_can_a_history() {
        let with = |bytes| {
            let pass = serde_json::json!({"version": 1, "digest": "d".repeat(bytes), "basis": "Checked"});
            listing(Ok(serde_json::from_value(
                serde_json::json!({"history": {"record": {"passes": [pass]}}}),
            )
            .unwrap()))
        };
        assert!(with(64).is_ok());
        assert_eq!(with(MAX_RECORD_BYTES), Err(AskError::Malformed));
    }
}
