//! A model's last plan, in the cache folder, so that a successor knows what served and what was judged.
//!
//! ```text
//! <cache dir>/plans/<model and config file>/<source>.json
//! ```
//!
//! The file lies outside the numbered slots, since a process that overlaps its predecessor gets another slot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use baton_rollout::{Basis, Intent, Plan, Record, Source};

use crate::lifecycle::file_name;
use crate::repository::{Repository, state_file};

pub(super) struct SavedPlan {
    /// Holds this model's plans.
    folder: PathBuf,
    /// The last plan in which something served, or else one that says how the model began.
    plan: Option<Plan>,
    /// The file that is known to hold `plan`.
    written: Option<PathBuf>,
}

impl SavedPlan {
    /// Each config file has its own record, since what one lets through says nothing of another's checks.
    pub fn open(
        repository: &Repository,
        config_path: &str,
        model: &str,
        source: &Source,
        intent: &Intent,
    ) -> Self {
        // A server with nowhere to name a version checks nothing, so no other may take its word.
        let kind = if intent.allow_breaking_changes { "unchecked" } else { "checked" };
        let folder = repository
            .shared_folder()
            .join("plans")
            .join(file_name(&[model, kind, config_path]))
            .with_extension("");
        let mut saved = Self { folder, plan: None, written: None };
        saved.plan = state_file::read(&saved.path(source));
        if saved.plan.is_none() && intent.rollout.is_some() {
            saved.plan = saved.plan_for_another_source().or_else(|| plan_in_slots(repository, model, source));
        }
        if let Some(plan) = &mut saved.plan {
            // The crash markers bring a quarantine back for as long as it still applies.
            plan.record.withdrawals.retain(|withdrawal| withdrawal.is_verdict());
        }
        saved
    }

    /// The plan that follows `current` once the model's files are at `source`.
    pub fn resume(&self, current: &Plan, source: &Source) -> Plan {
        let next = self.plan.as_ref().unwrap_or(current).successor(source.clone());
        Plan { number: next.number.max(current.number + 1), ..next }
    }

    /// Writes the plan if it is new, or if its file has been deleted.
    pub fn update(&mut self, plan: &Plan) {
        let is_known = self.plan.as_ref().is_some_and(|saved| saved.number == plan.number);
        let is_beginning = plan.began_with.is_some() || plan.began_with_several;
        let is_worth_keeping = plan.stable().is_some()
            || (is_beginning && self.plan.as_ref().is_none_or(|saved| saved.stable().is_none()));
        if !is_worth_keeping || (is_known && self.written.as_ref().is_none_or(|path| path.exists())) {
            return;
        }
        let path = self.path(&plan.source);
        let outcome = self.write(&path, plan);
        if let Err(error) = &outcome {
            tracing::warn!(model = plan.model, %error, "a restart would forget what serves and what was judged");
        }
        (self.plan, self.written) = (Some(plan.clone()), outcome.is_ok().then_some(path));
    }

    /// Keeps the verdicts that another process on this cache has written.
    fn write(&self, path: &Path, plan: &Plan) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::open(&self.folder)?;
        lock.lock()?;
        let theirs = state_file::read::<Plan>(path);
        if plan.stable().is_none() && theirs.as_ref().is_some_and(|theirs| theirs.stable().is_some()) {
            return Ok(());
        }
        let theirs = theirs.map(|plan| plan.record).unwrap_or_default();
        let record = Record { namings: plan.record.namings.clone(), ..plan.record.merged(&theirs) };
        state_file::write(path, &Plan { record, ..plan.clone() })
    }

    /// The endpoint is left out, since one store can have several names.
    fn path(&self, source: &Source) -> PathBuf {
        self.folder.join(file_name(&[source.uri.trim_end_matches('/')]))
    }

    /// The model may have moved. One that never had a `rollout` is more likely a namesake.
    fn plan_for_another_source(&self) -> Option<Plan> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|file| file.path());
        let was_checked = |record: &Record| {
            !record.withdrawals.is_empty() || record.passes.iter().any(|pass| pass.basis != Basis::Served)
        };
        by_age(files).into_iter().rfind(|plan| was_checked(&plan.record))
    }
}

/// The first release kept a plan in each slot, and only for a model with `rollout`. One for another address may
/// be another config file's, so only its withdrawals count.
fn plan_in_slots(repository: &Repository, model: &str, source: &Source) -> Option<Plan> {
    let mut plans = by_age(repository.slots().map(|slot| slot.join("plans").join(file_name(&[model]))));
    let mut newest = match plans.iter().rposition(|plan| plan.source.uri == source.uri) {
        Some(own) => plans.remove(own),
        None if plans.is_empty() => return None,
        None => Plan::empty(model, source.clone()),
    };
    for older in plans {
        let serves = |digest: &String| newest.serving().any(|entry| entry.digest.as_ref() == Some(digest));
        let mut withdrawals = older.record.withdrawals;
        withdrawals.retain(|withdrawal| !serves(&withdrawal.digest));
        newest.record = newest.record.merged(&Record { withdrawals, ..Record::default() });
    }
    Some(newest)
}

/// The plans that can be read, oldest first.
fn by_age(files: impl Iterator<Item = PathBuf>) -> Vec<Plan> {
    let mut files = Vec::from_iter(files);
    files.sort_by_cached_key(|path| path.metadata().and_then(|metadata| metadata.modified()).ok());
    files.iter().filter_map(|path| state_file::read(path)).collect()
}
