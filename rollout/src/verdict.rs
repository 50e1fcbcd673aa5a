//! Judges one step of a rollout on its evidence.
//!
//! A canary's two sides answer different requests, so chance alone sets them apart. A step passes when its
//! figures are within the limits, fails when they are outside by more than chance explains, and otherwise
//! goes on collecting.

use crate::{Canary, Evidence, Rollout, Shadow, Step, Tally};

/// Standard errors by which a limit must be exceeded. It is high because every report is another look.
const CERTAINTY: f64 = 3.0;

/// The most answers asked of the stable side, which has the smaller share late in a canary.
const STABLE_SAMPLE: u64 = 30;

/// The most timed runs asked for before latency is judged.
const TIMED_SAMPLE: u64 = 30;

/// A version that seldom runs finds its weights gone from the processor's caches. That was measured to add up
/// to 1.7 times a warm run, and under half a millisecond. These bound what is forgiven for it.
const COLD_RUNS: f64 = 2.0;
const COLD_MICROSECONDS: f64 = 1000.0;
/// From this percentage of the runs on, a candidate is as warm as the stable version.
const WARM_SHARE: u32 = 50;

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Pass,
    /// What it waits for. The text does not change with each request.
    Wait(String),
    Withdraw(String),
}

pub(crate) fn judge(rollout: &Rollout, step: &Step, evidence: &Evidence) -> Verdict {
    match (step, &rollout.shadow, &rollout.canary) {
        (Step::Shadow { .. }, Some(shadow), _) => judge_shadow(shadow, evidence),
        (Step::Canary { percent }, _, Some(canary)) => judge_canary(canary, *percent, evidence),
        _ => Verdict::Wait("waiting for rollout.approve to name it".into()),
    }
}

fn judge_shadow(shadow: &Shadow, evidence: &Evidence) -> Verdict {
    let Evidence { stable, candidate, .. } = evidence;
    let requests = candidate.requests;
    if requests < u64::from(shadow.min_requests) {
        return Verdict::Wait(format!("waiting for {} shadowed requests", shadow.min_requests));
    }
    // Both sides ran the same inputs, so any excess is the candidate's doing.
    if candidate.non_finite > stable.non_finite {
        return Verdict::Withdraw(format!(
            "{} of {requests} answers held NaN or infinity, against {} from the stable version",
            candidate.non_finite, stable.non_finite
        ));
    }
    let (agreed, rows) = evidence.agreement();
    if rate(agreed, rows) < shadow.min_agreement {
        let errors =
            if candidate.errors > 0 { format!(" ({} failed)", candidate.errors) } else { String::new() };
        let needed = percent(shadow.min_agreement);
        let mut why = format!("{}{errors}, {needed} needed", agreement(evidence));
        if !(evidence.by_top_class || evidence.by_tags) && evidence.largest_difference > 0.0 {
            why += &format!("; largest difference {:.2e}", evidence.largest_difference);
        }
        return Verdict::Withdraw(why);
    }
    let share = 100 * shadow.percent / (100 + shadow.percent);
    let judge = |limit| judge_latency(evidence, limit, share, shadow.min_requests);
    shadow.max_latency_ratio.map_or(Verdict::Pass, judge)
}

fn judge_canary(canary: &Canary, share: u32, evidence: &Evidence) -> Verdict {
    let Evidence { stable, candidate, .. } = evidence;
    let faults = [
        ("failed", candidate.errors, stable.errors),
        ("gave NaN or infinity", candidate.non_finite, stable.non_finite),
    ];
    let mut in_doubt = false;
    // Callers feel these, so a clear excess does not wait for the full sample.
    for (what, ours, theirs) in faults {
        let (our_rate, their_rate) = (rate(ours, candidate.requests), rate(theirs, stable.requests));
        let least_excess = wilson(ours, candidate.requests).0 - wilson(theirs, stable.requests).1;
        if least_excess > canary.max_error_rate {
            return Verdict::Withdraw(format!(
                "{} of {} requests {what}, against {} on the stable version; {} more is allowed",
                percent(our_rate),
                candidate.requests,
                percent(their_rate),
                percent(canary.max_error_rate)
            ));
        }
        in_doubt |= our_rate - their_rate > canary.max_error_rate;
    }
    let needed = u64::from(canary.min_requests);
    if candidate.requests < needed {
        return Verdict::Wait(format!("waiting for {needed} requests at this step"));
    }
    if stable.requests < needed.min(STABLE_SAMPLE) {
        return Verdict::Wait("waiting for requests to the stable version to compare with".into());
    }
    // A request is timed just after the candidate has answered it, which leaves both versions warm.
    let share = if evidence.is_paired() { WARM_SHARE } else { share };
    match judge_latency(evidence, canary.max_latency_ratio, share, canary.min_requests) {
        Verdict::Pass if in_doubt => {
            Verdict::Wait("its error rate is over the limit; waiting for enough requests to be sure".into())
        }
        verdict => verdict,
    }
}

/// `share` is the candidate's percentage of the runs.
fn judge_latency(evidence: &Evidence, limit: f64, share: u32, min_requests: u32) -> Verdict {
    let Tally { requests, errors, .. } = evidence.candidate;
    if evidence.candidate.timed() < TIMED_SAMPLE.min(min_requests.into()).min(requests.saturating_sub(errors))
    {
        return Verdict::Wait("waiting for enough runs to be timed on both versions".into());
    }
    let (Some(ours), Some(theirs)) = (Latency::of(&evidence.candidate), Latency::of(&evidence.stable)) else {
        return Verdict::Pass;
    };
    let coldness = (1.0 - f64::from(share) / f64::from(WARM_SHARE)).max(0.0);
    let forgiven = coldness * COLD_RUNS.min(COLD_MICROSECONDS / theirs.mean.exp());
    let log_ratio = ours.mean - theirs.mean;
    let excess = log_ratio - (limit + forgiven).ln();
    // Within a pair, the size of the input is no source of doubt.
    let pairs = evidence.pairs as f64;
    let variance = match evidence.is_paired() {
        true => (evidence.log_ratio_squared / pairs - log_ratio * log_ratio).max(0.0) / pairs,
        false => ours.variance_of_mean + theirs.variance_of_mean,
    };
    if excess <= 0.0 {
        Verdict::Pass
    } else if excess > CERTAINTY * variance.sqrt() {
        Verdict::Withdraw(format!(
            "it took {:.1} times as long as the stable version ({} against {}) over {} timed runs, {limit} allowed",
            log_ratio.exp(),
            ours.typical(),
            theirs.typical(),
            evidence.candidate.timed()
        ))
    } else {
        Verdict::Wait("its latency is over the limit; waiting for enough requests to be sure".into())
    }
}

/// The step's numbers in one line.
pub(crate) fn summary(step: &Step, evidence: &Evidence) -> String {
    let Evidence { stable, candidate, .. } = evidence;
    let mut parts = match step {
        Step::Shadow { .. } if candidate.requests > 0 => {
            vec![agreement(evidence), format!("largest difference {:.2e}", evidence.largest_difference)]
        }
        _ => vec![format!("{} requests", candidate.requests)],
    };
    parts.push(format!("{} errors and {} non-finite answers", candidate.errors, candidate.non_finite));
    if let (Some(ours), Some(theirs)) = (Latency::of(candidate), Latency::of(stable)) {
        parts.push(format!("latency {} against {}", ours.typical(), theirs.typical()));
    }
    if evidence.dropped > 0 {
        parts.push(format!("{} copies dropped under load", evidence.dropped));
    }
    parts.join(", ")
}

fn agreement(evidence: &Evidence) -> String {
    let what = match evidence {
        Evidence { by_tags: true, .. } => "tags",
        Evidence { by_top_class: true, .. } => "top class",
        _ => "outputs",
    };
    let ((agreed, rows), requests) = (evidence.agreement(), evidence.candidate.requests);
    let within = if rows == requests { String::new() } else { format!("{rows} rows in ") };
    format!("{what} agreed on {} of {within}{requests} requests", percent(rate(agreed, rows)))
}

/// The logarithm of the latency in microseconds.
struct Latency {
    mean: f64,
    variance_of_mean: f64,
}

impl Latency {
    fn of(tally: &Tally) -> Option<Self> {
        let answers = Some(tally.timed()).filter(|answers| *answers > 0)? as f64;
        let mean = tally.log_latency / answers;
        let variance = (tally.log_latency_squared / answers - mean * mean).max(0.0);
        Some(Self { mean, variance_of_mean: variance / answers })
    }

    /// The geometric mean.
    fn typical(&self) -> String {
        match self.mean.exp() {
            micros if micros < 1000.0 => format!("{micros:.0} µs"),
            micros => format!("{:.1} ms", micros / 1000.0),
        }
    }
}

fn rate(count: u64, total: u64) -> f64 {
    count as f64 / total.max(1) as f64
}

/// Wilson's interval for a rate, which stays sound for small counts.
fn wilson(count: u64, total: u64) -> (f64, f64) {
    let square = CERTAINTY * CERTAINTY;
    let spread = CERTAINTY * (count as f64 * (1.0 - rate(count, total)) + square / 4.0).sqrt();
    let (centre, scale) = (count as f64 + square / 2.0, total as f64 + square);
    ((centre - spread) / scale, (centre + spread) / scale)
}

/// Rounds down, so that a share just under a limit never prints as the limit.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0 + 1e-6).floor() / 10.0)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn inputs_of_very_different_sizes_do_not_delay_a_verdict() {
        let mut evidence = Evidence::default();
        for request in 0..200 {
            evidence.stable.record_answer(true);
            evidence.candidate.record_answer(true);
            if evidence.wants_timing() {
                let stable = Duration::from_micros(100 << (request % 10));
                evidence.record_times(stable, stable.mul_f64(2.3 + f64::from(request % 3) / 10.0));
            }
        }
        assert!(matches!(judge_canary(&Canary::default(), 10, &evidence), Verdict::Withdraw(_)));
    }

    #[test]
    fn only_what_cold_caches_explain_is_forgiven() {
        // The first two are measurements of one model against itself.
        for (percent, stable, candidate, passes) in [
            (10, 254, 553, true),
            (1, 254, 672, true),
            (10, 254, 1270, false),
            (50, 254, 553, false),
            (10, 20_000, 44_000, false),
        ] {
            let mut evidence = Evidence::default();
            for _ in 0..200 {
                evidence.stable.record_answer(true);
                evidence.candidate.record_answer(true);
                evidence.record_times(Duration::from_micros(stable), Duration::from_micros(candidate));
            }
            assert!(matches!(judge_canary(&Canary::default(), percent, &evidence), Verdict::Withdraw(_)));
            // An older server times a canary's own answers, which find the caches cold.
            evidence.pairs = 0;
            let verdict = judge_canary(&Canary::default(), percent, &evidence);
            assert_eq!(verdict == Verdict::Pass, passes, "{percent}%: {verdict:?}");
            assert_eq!(matches!(verdict, Verdict::Withdraw(_)), !passes);
        }
    }
}
