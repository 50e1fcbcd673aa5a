//! Takes a candidate through its shadow, its canary steps and approval.

use super::{Fleet, Round, precision};
use crate::{
    Entry, EventKind, Evidence, Failure, Reason, Rollout, Stage, Step, Trial, Version,
    verdict::{self, Verdict},
};

impl Rollout {
    /// The steps that `version` must go through, in order.
    pub(super) fn steps(&self, version: Version) -> Vec<Step> {
        let shadow =
            self.shadow.iter().map(|it| Step::Shadow { percent: it.percent, outputs: it.outputs.clone() });
        let canary = self.canary.iter().flat_map(|it| &it.steps).map(|&percent| Step::Canary { percent });
        let approval = (self.require_approval && self.approve != Some(version)).then_some(Step::Approval);
        shadow.chain(canary).chain(approval).collect()
    }

    /// Whether `version` has anything to pass.
    pub(super) fn checks(&self, version: Version) -> bool {
        self.promote != Some(version) && !self.steps(version).is_empty()
    }

    /// Changes with the shadow's and the canary's settings. `None` if there is neither.
    pub(super) fn judges(&self) -> Option<String> {
        let settings = format!("{:?} {:?}", self.shadow, self.canary);
        let hash = format!("{:016x}", crate::stable_hash(settings.as_bytes()));
        (self.shadow.is_some() || self.canary.is_some()).then_some(hash)
    }
}

impl Round<'_> {
    pub(super) fn begin_trial(&mut self, entry: &Entry) {
        if let Some(first) = self.steps(entry).into_iter().next() {
            self.begin_step(entry, first, "");
        }
    }

    pub(super) fn judge(&mut self, entry: &Entry, trial: &Trial) {
        let steps = self.steps(entry);
        let same_stable = self.plan.stable().is_some_and(|stable| stable.id == trial.stable);
        let everywhere = self.fleet.everywhere(entry);
        let position = steps.iter().position(|step| *step == trial.step);
        let (Some(rollout), Some(position), true) = (&self.intent.rollout, position, same_stable) else {
            if trial.step != Step::Approval || !same_stable {
                self.begin_trial(entry);
            } else if everywhere {
                self.promote(entry, ": approved");
            }
            return;
        };
        if trial.step == Step::Approval {
            return;
        }

        let mut next = trial.clone();
        if let Some(lost) = lost_witness(self.fleet, trial) {
            let message =
                format!("{lost} restarted or left, so version {}'s step begins again", entry.version);
            self.tell(EventKind::StepRestarted, entry.version, message);
            (next.round, next.witnesses) = (self.number, Default::default());
        }
        for replica in self.fleet.ready() {
            let boot = replica.report.as_ref().map(|report| short_boot(&report.boot));
            next.witnesses.extend(boot.map(|boot| (replica.name.clone(), boot)));
        }
        next.paused = self.fleet.lacking(entry).any(|replica| replica.report.is_some() || trial.paused);

        let evidence = evidence(self.fleet, &next);
        match (verdict::judge(rollout, &next.step, &evidence), &entry.digest) {
            (Verdict::Withdraw(why), Some(digest)) => {
                self.withdraw(entry, digest, Failure::new(Reason::Withdrawn, format!("withdrawn: {why}")));
            }
            (Verdict::Pass, _) if everywhere => {
                let passed = format!(": {}", verdict::summary(&next.step, &evidence));
                match steps.into_iter().nth(position + 1) {
                    Some(step) => self.begin_step(entry, step, &passed),
                    None => self.promote(entry, &passed),
                }
            }
            _ => self.set_stage(&entry.id, Stage::Trial(next)),
        }
    }

    fn steps(&self, entry: &Entry) -> Vec<Step> {
        self.rollout_for(entry).map(|rollout| rollout.steps(entry.version)).unwrap_or_default()
    }

    pub(super) fn rollout_for(&self, entry: &Entry) -> Option<Rollout> {
        precision::rollout_for(self.intent, &self.plan, entry.runtime.precision)
    }

    /// `passed` is the evidence from the step before.
    fn begin_step(&mut self, entry: &Entry, step: Step, passed: &str) {
        let Some(stable) = self.plan.stable().map(|stable| stable.id.clone()) else { return };
        let (kind, what) = match &step {
            Step::Shadow { percent, .. } => {
                (EventKind::ShadowStarted, format!("shadows {percent}% of requests"))
            }
            Step::Canary { percent } => (EventKind::CanaryStarted, format!("takes {percent}% of requests")),
            Step::Approval => (EventKind::AwaitingApproval, "awaits approval".to_owned()),
        };
        self.tell(kind, entry.version, format!("Version {} {what}{passed}", entry.title()));
        let trial = Trial { step, round: self.number, stable, paused: false, witnesses: Default::default() };
        self.set_stage(&entry.id, Stage::Trial(trial));
    }
}

/// A replica whose counts for this round are gone.
fn lost_witness<'a>(fleet: Fleet<'_>, trial: &'a Trial) -> Option<&'a String> {
    let lost = |(name, boot): &(&String, &String)| {
        fleet.get(name).is_none_or(|replica| match &replica.report {
            Some(report) => short_boot(&report.boot) != **boot,
            None => !replica.ready,
        })
    };
    trial.witnesses.iter().find(lost).map(|(name, _)| name)
}

fn short_boot(boot: &str) -> String {
    boot.chars().take(32).collect()
}

/// This round's counts, summed over the fleet.
pub(super) fn evidence(fleet: Fleet<'_>, trial: &Trial) -> Evidence {
    let mut sum = Evidence { round: trial.round, ..Evidence::default() };
    let reported = fleet.0.iter().filter_map(|replica| replica.report.as_ref()?.evidence.as_ref());
    reported.filter(|evidence| evidence.round == trial.round).for_each(|evidence| sum.add(evidence));
    sum
}
