//! What needs a person's attention.

use std::time::Duration;

use super::summary::Summary;
use crate::{
    Entry, Failure, Listing, MAX_VERSIONS, Progress, Reason, VersionState, VersionStatus, shortened,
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
            }
            Some(Err(failure)) => problems.push(failure.clone()),
            None => {}
        }
        for status in versions {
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
        let message = format!(
            "Version {version} was {change} {} and nothing has replaced it. Running replicas carry on, but new \
             ones cannot load it; restore its files or publish a good version",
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
