//! What needs a person's attention.

use std::time::Duration;

use super::{gate::Subject, summary::Summary};
use crate::{
    Entry, Failure, Listed, Listing, MAX_VERSIONS, NamingField, Progress, Reason, Stage, VersionState,
    VersionStatus, shortened,
};

/// How long a replica that holds a step back may be silent before it counts as stalled.
const STALLED_AFTER: Duration = Duration::from_secs(5);

const MAX_PROBLEMS: usize = 20;

impl Summary<'_> {
    pub(super) fn problems(&self, versions: &[VersionStatus], progress: Option<&Progress>) -> Vec<Failure> {
        let mut problems = Vec::new();
        if let Err(invalid) = self.intent.validate() {
            problems.push(Failure::new(Reason::InvalidSpec, invalid.to_string()));
        }
        match self.observed.listing {
            Some(Ok(listing)) => {
                problems.extend(self.changed_source(listing, versions));
                problems.extend(self.missing_versions(listing));
                problems.extend(self.missing_start(listing));
            }
            Some(Err(failure)) => problems.push(failure.clone()),
            None => {}
        }
        problems.extend(self.overdue(progress));
        for status in versions.iter().filter(|status| status.reason != Some(Reason::NoVersionPassed)) {
            if let (Some(reason), Some(message)) = (status.reason, &status.message) {
                let title = crate::version_title(status.version, status.runtime.as_deref());
                problems.push(Failure::new(reason, format!("Version {title}: {message}")));
            }
        }
        for entry in self.plan.entries.iter().filter(|entry| !entry.has_failed()) {
            problems.extend(self.fleet.failures(entry).next().map(|(replica, failure)| {
                let message = format!("{} cannot load version {}: {failure}", replica.name, entry.title());
                Failure::new(failure.reason, message)
            }));
            problems.extend(self.fleet.warning(entry).map(|warning| {
                Failure::new(warning.reason, format!("Version {}: {warning}", entry.title()))
            }));
        }
        for entry in self.plan.serving().filter(|entry| !self.gate().fits_pin(entry.subject())) {
            let mismatch = self.mismatch(entry.version, entry.digest.as_deref().unwrap_or_default());
            let message = format!("Version {} goes on serving, but {mismatch}", entry.title());
            problems.push(Failure::new(Reason::DigestMismatch, message));
        }
        problems.extend(self.history_failure());
        let holding_back =
            progress.iter().flat_map(|it| &it.waiting_for).filter_map(|name| self.fleet.get(name));
        for replica in holding_back.filter(|replica| replica.silent_for >= STALLED_AFTER) {
            let message =
                format!("{} does not answer and holds the rollout back; delete it to go on", replica.name);
            problems.push(Failure::new(Reason::ReplicaStalled, message));
        }
        problems.extend(self.overflow());
        problems.truncate(MAX_PROBLEMS);
        problems.into_iter().map(|it| Failure::new(it.reason, shortened(&it.message))).collect()
    }

    /// Gives the line to add. It suggests no newer version than it has to, since the newest may be the very one
    /// that a lost record kept out.
    fn missing_start(&self, listing: &Listing) -> Option<Failure> {
        if !self.lacks_a_start() {
            return None;
        }
        let gate = self.gate();
        let is_kept_out = |files: &Listed| {
            let digest = self.plan.digest_of(files);
            let subject = Subject { version: files.version, digest, runtime: &self.intent.runtime };
            gate.is_withdrawn(subject) || !gate.fits_pin(subject)
        };
        let loadable = listing.versions.iter().filter(|it| it.incomplete.is_none() && !gate.cannot_load(it));
        let suggested = loadable
            .min_by_key(|it| (is_kept_out(it), Some(it.version) != gate.last_default(), it.version))?
            .version;
        let is_spent = self.intent.namings().any(|named| named == (NamingField::Promote, suggested));
        let action = if is_spent { "remove, and then add again," } else { "add" };
        let advice = match gate.awaits_history(Some(listing)) {
            true => "None starts until the history can be read, or source.writeHistory is off".into(),
            false => format!(
                "To start from version {suggested}, {action} `promote: {suggested}` under `rollout`; or give the \
                 number of another that you trust. Newer ones are then checked against it"
            ),
        };
        let effect =
            if self.fleet.any_ready() { "what was loaded before goes on serving" } else { "none serves" };
        let message =
            format!("No version in {} is known to have passed, so {effect}. {advice}", self.plan.source.uri);
        Some(Failure::new(Reason::NoVersionPassed, message))
    }

    fn history_failure(&self) -> Option<Failure> {
        let listing = self.observed.usable_listing();
        match listing.map(|listing| &listing.history)? {
            Some(history) => history.failure.clone(),
            None => self.plan.source.write_history.then(|| {
                let message = "The replicas neither read nor write the history; use a newer image, or turn \
                               source.writeHistory off";
                Failure::new(Reason::HistoryUnavailable, message)
            }),
        }
    }

    fn overdue(&self, progress: Option<&Progress>) -> Option<Failure> {
        let is_overdue = |entry: &&Entry| matches!(&entry.stage, Stage::Trial(trial) if trial.overdue);
        let entry = self.plan.entries.iter().find(is_overdue)?;
        let deadline = self.intent.rollout.as_ref()?.deadline?;
        let waiting = progress.map_or_else(|| format!("Version {}", entry.title()), |it| it.message.clone());
        Some(Failure::new(
            Reason::RolloutOverdue,
            format!("{waiting}. That is past rollout.deadline, {deadline}"),
        ))
    }

    /// A serving version whose files are gone, with no replacement on its way.
    fn changed_source(&self, listing: &Listing, versions: &[VersionStatus]) -> Option<Failure> {
        if versions.iter().any(|status| status.state == VersionState::Loading) {
            return None;
        }
        let change = |entry: &Entry| match listing.versions.iter().find(|it| it.version == entry.version) {
            None => Some("deleted from"),
            Some(listed) if listed.incomplete.is_some() || listed.fingerprint == entry.fingerprint => None,
            Some(_) => Some("overwritten in"),
        };
        let (version, change) =
            self.plan.serving().find_map(|entry| Some((entry.version, change(entry)?)))?;
        let has_older =
            self.intent.rollout.is_some() && listing.versions.iter().any(|it| it.version < version);
        let way_back = if has_older { ", or go back to one by naming it in versions.specific" } else { "" };
        let message = format!(
            "Version {version} was {change} {} and nothing has replaced it. Running replicas carry on, but new \
             ones cannot load it; restore its files or publish a good version{way_back}",
            self.plan.source.uri
        );
        Some(Failure::new(Reason::SourceChanged, message))
    }

    fn missing_versions(&self, listing: &Listing) -> Vec<Failure> {
        let (uri, model) = (&self.plan.source.uri, &self.plan.model);
        if listing.versions.is_empty() {
            let mut message =
                format!("{uri} holds no version of {model:?}; the layout is <model>/<number>/model.onnx");
            if !listing.ignored.is_empty() {
                message += &format!(", so these were ignored: {}", listing.ignored.join(", "));
            }
            return vec![Failure::new(Reason::NoVersions, message)];
        }
        let absent = |version: &u64| {
            self.plan.serving_entry(*version).is_none()
                && listing.versions.iter().all(|it| it.version != *version)
        };
        let versions = self.selection.wants.iter().map(|want| want.version).filter(absent);
        versions
            .map(|it| Failure::new(Reason::VersionNotFound, format!("Version {it} is not in {uri}")))
            .collect()
    }

    fn overflow(&self) -> Option<Failure> {
        let what = if self.selection.overflow {
            "versions, so the oldest are left out; delete some or narrow the policy"
        } else if self.selection.barred.len() >= MAX_VERSIONS {
            "withdrawals, so the oldest will be tried again; delete the withdrawn versions"
        } else {
            return None;
        };
        Some(Failure::new(Reason::TooManyVersions, format!("A plan holds at most {MAX_VERSIONS} {what}")))
    }
}
