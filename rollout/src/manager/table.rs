//! Where one replica sends requests.

use std::collections::BTreeMap;

use super::assignment::{Assignment, Role};
use crate::{Entry, Share, Stage, Step, Version};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// The id of the entry that answers to each number.
    pub versions: BTreeMap<Version, String>,
    pub labels: BTreeMap<String, Version>,
    pub default: Vec<Share>,
    pub comparing: Option<Comparing>,
}

/// A shadow or a canary on the default route.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparing {
    /// The candidate entry's id.
    pub candidate: String,
    pub step: Step,
    pub round: u64,
}

impl Table {
    pub(super) fn new(assignment: &Assignment, loaded: impl Fn(&Entry) -> bool) -> Self {
        let routes = &assignment.routes;
        let mut table =
            Self { labels: routes.labels.clone(), default: routes.default.clone(), ..Self::default() };
        table.versions.extend(assignment.required().map(|entry| (entry.version, entry.id.clone())));
        for (entry, role) in
            assignment.entries.iter().filter(|(entry, role)| *role != Role::Files && loaded(entry))
        {
            let mut answers = *role == Role::Retiring;
            if let Stage::Trial(trial) = &entry.stage {
                // No caller sees a shadow's answers unless a label asks for them.
                answers = !matches!(trial.step, Step::Shadow { .. });
                if !trial.paused && trial.step != Step::Approval {
                    let (candidate, step) = (entry.id.clone(), trial.step.clone());
                    table.comparing = Some(Comparing { candidate, step, round: trial.round });
                }
            }
            if answers && (!entry.is_candidate() || matches!(entry.stage, Stage::Trial(_))) {
                table.versions.entry(entry.version).or_insert_with(|| entry.id.clone());
            }
        }
        table
    }

    /// Every entry that a request can reach.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.versions.values().chain(self.comparing.iter().map(|comparing| &comparing.candidate))
    }
}
