//! Under `rollout`, a lower precision has to be earned.
//!
//! Only the default version can be checked on live traffic. So it is tried at the lower precision against its own
//! bytes at FP32, and until that passes everything else runs at FP32: other versions, new ones, and a cold start.

use crate::{Entry, Intent, Listed, Overrides, Plan, Precision, Rollout, Runtime, Version};

/// The runtime that `version` should have now. `by_policy` is false if it cannot be the default.
pub(super) fn runtime_for(
    intent: &Intent,
    plan: &Plan,
    version: Version,
    listed: Option<&Listed>,
    by_policy: bool,
) -> Runtime {
    let full = Runtime { precision: Precision::Fp32, ..intent.runtime.clone() };
    let is_checked = rollout_for(intent, plan, intent.runtime.precision).is_some_and(|it| it.checks(version));
    let is_baseline = |stable: &Entry| {
        (stable.version, &stable.runtime) == (version, &full)
            && listed.is_some_and(|listed| listed.fingerprint == stable.fingerprint)
    };
    let on_trial = by_policy && plan.stable().is_some_and(is_baseline);
    if is_checked && is_unproven(plan, intent.runtime.precision) && !on_trial {
        full
    } else {
        intent.runtime.clone()
    }
}

/// The rollout as it applies at `precision`. What was approved or forced at FP32 says nothing of a lower one.
pub(super) fn rollout_for(intent: &Intent, plan: &Plan, precision: Precision) -> Option<Rollout> {
    let mut rollout = intent.rollout.clone()?;
    if is_unproven(plan, precision) {
        rollout.approve.take_if(|version| plan.set_at_fp32.approve == Some(*version));
        rollout.promote.take_if(|version| plan.set_at_fp32.promote == Some(*version));
    }
    Some(rollout)
}

/// Keeps [`Plan::set_at_fp32`] up to date.
pub(super) fn note_overrides(intent: &Intent, plan: &mut Plan) {
    let (approve, promote) = intent.rollout.as_ref().map(|it| (it.approve, it.promote)).unwrap_or_default();
    let keep = |now: Option<Version>, before| {
        now.filter(|_| intent.runtime.precision == Precision::Fp32 || now == before)
    };
    let before = plan.set_at_fp32;
    plan.set_at_fp32 =
        Overrides { approve: keep(approve, before.approve), promote: keep(promote, before.promote) };
}

/// Whether `entry` is `stable`'s bytes at full precision again. Like any going back, that is not checked.
pub(super) fn goes_back(entry: &Entry, stable: &Entry) -> bool {
    (entry.version, &entry.digest) == (stable.version, &stable.digest)
        && entry.runtime.precision == Precision::Fp32
        && stable.runtime.precision != Precision::Fp32
}

fn is_unproven(plan: &Plan, precision: Precision) -> bool {
    precision != Precision::Fp32 && plan.stable().is_none_or(|stable| stable.runtime.precision != precision)
}
