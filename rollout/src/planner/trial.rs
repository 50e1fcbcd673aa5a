//! Takes a candidate through its shadow, its canary steps and approval.

use super::{Fleet, Round};
use crate::{
    Entry, EventKind, Evidence, Failure, Reason, Stage, Step, Timestamp, Trial,
    verdict::{self, Verdict},
};

impl Round<'_> {
    pub(super) fn begin_trial(&mut self, entry: &Entry) {
        if let Some(first) = self.gate().steps(entry.subject()).into_iter().next() {
            self.begin_step(entry, first, "", self.now);
        }
    }

    pub(super) fn judge(&mut self, entry: &Entry, trial: &Trial) {
        let steps = self.gate().steps(entry.subject());
        let checks = self.gate().checks(entry.subject());
        // A trial that does not say which checks it has been through is taken to be under the present ones.
        let still_counts = self.plan.stable().is_some_and(|stable| stable.id == trial.stable)
            && trial.checks.as_ref().is_none_or(|earlier| *earlier == checks);
        let everywhere = self.fleet.everywhere(entry);
        let position = steps.iter().position(|step| *step == trial.step);
        let (Some(rollout), Some(position), true) = (&self.intent.rollout, position, still_counts) else {
            if trial.step != Step::Approval || !still_counts {
                self.begin_trial(entry);
            } else if everywhere {
                self.pass(entry, ": approved");
            }
            return;
        };

        let began = trial.began.unwrap_or(self.now);
        let mut next = Trial {
            checks: Some(checks),
            began: Some(began),
            overdue: self.is_overdue(began),
            ..trial.clone()
        };
        if trial.step == Step::Approval {
            return self.set_stage(&entry.id, Stage::Trial(next));
        }
        self.update_witnesses(entry, &mut next);
        next.paused = self.fleet.lacking(entry).any(|replica| replica.report.is_some() || trial.paused);

        let evidence = evidence(self.fleet, &next);
        match (verdict::judge(rollout, &next.step, &evidence), &entry.digest) {
            (Verdict::Withdraw(why), Some(digest)) => {
                self.withdraw(entry, digest, Failure::new(Reason::Withdrawn, format!("withdrawn: {why}")));
            }
            (Verdict::Pass, _) if everywhere => {
                let passed = format!(": {}", verdict::summary(&next.step, &evidence));
                match steps.into_iter().nth(position + 1) {
                    Some(step) => self.begin_step(entry, step, &passed, began),
                    None => self.pass(entry, &passed),
                }
            }
            _ => self.set_stage(&entry.id, Stage::Trial(next)),
        }
    }

    /// A replica that leaves is only scaled away, and what it counted stands. One that restarts may have been
    /// brought down by the candidate, so the step begins again.
    fn update_witnesses(&mut self, entry: &Entry, trial: &mut Trial) {
        let (present, left) = std::mem::take(&mut trial.witnesses)
            .into_iter()
            .partition(|(name, _)| self.fleet.get(name).is_some());
        trial.witnesses = present;
        for name in left.keys() {
            let counted = self.departed.get(name).and_then(|it| it.report.as_ref()?.evidence.as_ref());
            if let Some(counted) = counted.filter(|evidence| evidence.round == trial.round) {
                let mut sum = trial.departed.take().unwrap_or_default();
                sum.add(counted);
                trial.departed = Some(Box::new(sum.storable()));
            }
        }
        if let Some(lost) = restarted_witness(self.fleet, trial) {
            let message = format!("{lost} restarted, so version {}'s step begins again", entry.version);
            self.tell(EventKind::StepRestarted, entry.version, message);
            (trial.round, trial.witnesses, trial.departed) = (self.number, Default::default(), None);
        }
        for replica in self.fleet.ready() {
            let boot = replica.report.as_ref().map(|report| short_boot(&report.boot));
            trial.witnesses.extend(boot.map(|boot| (replica.name.clone(), boot)));
        }
    }

    fn is_overdue(&self, began: Timestamp) -> bool {
        let deadline = self.intent.rollout.as_ref().and_then(|rollout| rollout.deadline);
        deadline.is_some_and(|deadline| u128::from(self.now.saturating_sub(began)) >= deadline.0.as_millis())
    }

    fn pass(&mut self, entry: &Entry, evidence: &str) {
        let basis = self.gate().basis_of_passing();
        self.plan.record.pass(entry, basis, self.now);
        self.promote(entry, evidence);
    }

    /// `passed` is the evidence from the step before, and `began` is when the first step did.
    fn begin_step(&mut self, entry: &Entry, step: Step, passed: &str, began: Timestamp) {
        let Some(stable) = self.plan.stable().map(|stable| stable.id.clone()) else { return };
        let (kind, what) = match &step {
            Step::Shadow { percent, .. } => {
                (EventKind::ShadowStarted, format!("shadows {percent}% of requests"))
            }
            Step::Canary { percent } => (EventKind::CanaryStarted, format!("takes {percent}% of requests")),
            Step::Approval => (EventKind::AwaitingApproval, "awaits approval".to_owned()),
        };
        self.tell(kind, entry.version, format!("Version {} {what}{passed}", entry.title()));
        let trial = Trial {
            step,
            round: self.number,
            stable,
            checks: Some(self.gate().checks(entry.subject())),
            paused: false,
            witnesses: Default::default(),
            departed: None,
            began: Some(began),
            overdue: self.is_overdue(began),
        };
        self.set_stage(&entry.id, Stage::Trial(trial));
    }
}

/// A replica that is still in the fleet, and whose counts for this round are gone.
fn restarted_witness<'a>(fleet: Fleet<'_>, trial: &'a Trial) -> Option<&'a String> {
    let restarted = |(name, boot): &(&String, &String)| {
        fleet.get(name).is_some_and(|replica| match &replica.report {
            Some(report) => short_boot(&report.boot) != **boot,
            None => !replica.ready,
        })
    };
    trial.witnesses.iter().find(restarted).map(|(name, _)| name)
}

fn short_boot(boot: &str) -> String {
    boot.chars().take(32).collect()
}

/// This round's counts, summed over the fleet.
pub(super) fn evidence(fleet: Fleet<'_>, trial: &Trial) -> Evidence {
    let mut sum = Evidence { round: trial.round, ..Evidence::default() };
    trial.departed.iter().for_each(|departed| sum.add(departed));
    let reported = fleet.0.iter().filter_map(|replica| replica.report.as_ref()?.evidence.as_ref());
    reported.filter(|evidence| evidence.round == trial.round).for_each(|evidence| sum.add(evidence));
    sum
}
