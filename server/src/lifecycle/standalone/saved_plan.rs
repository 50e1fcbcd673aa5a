//! The plan of a model that has `rollout`, kept in the cache folder. Without it a restart would serve the
//! newest version, checked or not.

use std::fs;
use std::path::{Path, PathBuf};

use baton_rollout::{Intent, Plan, Reason, Source};

pub(super) struct SavedPlan {
    path: PathBuf,
    /// The number of the plan in the file, or none for no file, once that is known.
    stored: Option<Option<u64>>,
}

impl SavedPlan {
    pub fn new(cache: &Path, model: &str) -> Self {
        Self { path: cache.join("plans").join(crate::lifecycle::file_name(&[model])), stored: None }
    }

    pub fn resume(&self, model: &str, source: &Source, intent: &Intent) -> Plan {
        let text = intent.rollout.as_ref().and_then(|_| fs::read(&self.path).ok());
        let Some(saved) = text.and_then(|text| serde_json::from_slice::<Plan>(&text).ok()) else {
            return Plan::empty(model, source.clone());
        };
        let mut plan = saved.successor(source.clone());
        // The crash markers bring a quarantine back for as long as it still applies.
        plan.withdrawals.retain(|withdrawal| withdrawal.failure.reason == Reason::Withdrawn);
        plan
    }

    /// Leaves nothing stale behind for a model that has no `rollout` now and may get one again.
    pub fn update(&mut self, plan: &Plan, intent: &Intent) {
        let wanted = intent.rollout.as_ref().map(|_| plan.number);
        if self.stored.replace(wanted) == Some(wanted) {
            return;
        }
        if wanted.is_none() {
            fs::remove_file(&self.path).ok();
        } else if let Err(error) = self.write(plan) {
            tracing::warn!(model = plan.model, %error, "a restart would forget this rollout's verdicts");
        }
    }

    fn write(&self, plan: &Plan) -> std::io::Result<()> {
        self.path.parent().map(fs::create_dir_all).transpose()?;
        let staged = self.path.with_extension("new");
        fs::write(&staged, serde_json::to_vec(plan)?)?;
        fs::rename(staged, &self.path)
    }
}
