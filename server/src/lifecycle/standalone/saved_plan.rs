//! The last plan of a model that served. Starting afresh would serve the newest version, checked or not, so
//! a model resumes from this after a mistyped source and, if it has `rollout`, after a restart.

use std::fs;
use std::path::{Path, PathBuf};

use baton_rollout::{Intent, Plan, Reason, Source};

use crate::repository::state_file;

pub(super) struct SavedPlan {
    path: PathBuf,
    plan: Option<Plan>,
    /// Whether the file holds `plan`, or should not exist. `None` until the first update.
    in_file: Option<bool>,
}

impl SavedPlan {
    pub fn open(cache: &Path, model: &str, intent: &Intent) -> Self {
        let path = cache.join("plans").join(crate::lifecycle::file_name(&[model]));
        let mut plan = intent.rollout.as_ref().and_then(|_| state_file::read::<Plan>(&path));
        if let Some(plan) = &mut plan {
            // The crash markers bring a quarantine back for as long as it still applies.
            plan.withdrawals.retain(|withdrawal| withdrawal.failure.reason == Reason::Withdrawn);
        }
        Self { path, plan, in_file: None }
    }

    /// The plan that follows `current` once the model's files are at `source`.
    pub fn resume(&self, current: &Plan, source: &Source) -> Plan {
        let next = self.plan.as_ref().unwrap_or(current).successor(source.clone());
        Plan { number: next.number.max(current.number + 1), ..next }
    }

    /// Leaves no stale file behind for a model that has no `rollout` now and may get one again.
    pub fn update(&mut self, plan: &Plan, intent: &Intent) {
        let wanted = intent.rollout.is_some();
        let known = self.plan.as_ref().is_some_and(|saved| saved.number == plan.number);
        if plan.stable().is_none() || (known && self.in_file == Some(wanted)) {
            return;
        }
        self.plan = Some(plan.clone());
        let had_file = self.in_file.replace(wanted) != Some(false);
        if !wanted && had_file {
            fs::remove_file(&self.path).ok();
        } else if wanted && let Err(error) = state_file::write(&self.path, plan) {
            tracing::warn!(model = plan.model, %error, "a restart would forget this rollout's verdicts");
        }
    }
}
