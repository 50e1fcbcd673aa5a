//! Under `rollout`, a lower precision has to be earned.
//!
//! Only the default version can be checked on live traffic. So it is tried at the lower precision against its own
//! bytes at FP32, and until that passes everything else runs at FP32: other versions, new ones, and a cold start.

use super::{Gate, gate::Subject};
use crate::{Entry, Listed, NamingField, Precision, Runtime, Version};

/// The runtime that `version` should have now. `by_policy` is false if it cannot be the default.
pub(super) fn runtime_for(
    gate: Gate<'_>,
    version: Version,
    listed: Option<&Listed>,
    by_policy: bool,
) -> Runtime {
    let Gate { intent, plan, .. } = gate;
    let (wanted, stable) = (&intent.runtime, plan.stable());
    let full = Runtime { precision: Precision::Fp32, ..wanted.clone() };
    if *wanted == full || stable.is_some_and(|stable| stable.runtime.precision == wanted.precision) {
        return wanted.clone();
    }
    let subject = Subject { version, digest: listed.and_then(|it| plan.digest_of(it)), runtime: wanted };
    let has_checks = intent.rollout.as_ref().is_some_and(|it| it.shadow.is_some() || it.canary.is_some());
    let is_checked =
        (has_checks || !gate.steps(subject).is_empty()) && !gate.is_named_by(NamingField::Promote, subject);
    let is_baseline = |stable: &Entry| {
        (stable.version, &stable.runtime) == (version, &full)
            && listed.is_some_and(|listed| listed.fingerprint == stable.fingerprint)
    };
    let on_trial = by_policy && stable.is_some_and(is_baseline);
    if is_checked && !on_trial { full } else { wanted.clone() }
}
