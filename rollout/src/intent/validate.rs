//! The rules that an intent must meet. The resource's schema states the same ones.

use super::{Intent, Rollout, Swap, Versions};
use crate::{MAX_VERSIONS, Version};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {rule}")]
pub struct InvalidIntent {
    pub field: String,
    pub rule: String,
}

fn require(holds: bool, field: &'static str, rule: &'static str) -> Result<(), InvalidIntent> {
    if holds { Ok(()) } else { Err(InvalidIntent { field: field.into(), rule: rule.into() }) }
}

impl Intent {
    pub fn validate(&self) -> Result<(), InvalidIntent> {
        self.versions.validate()?;
        let splits = !self.traffic.is_empty();
        require(
            !(splits && self.rollout.is_some()),
            "traffic",
            "cannot be combined with rollout; remove one",
        )?;
        require(
            self.swap == Swap::AvailabilityPreserving || !(splits || self.rollout.is_some()),
            "swap",
            "cannot be ResourcePreserving with traffic or rollout, which hold two versions at once",
        )?;
        let total: u64 = self.traffic.iter().map(|share| u64::from(share.percent)).sum();
        require(!splits || total == 100, "traffic", "must have percentages that add up to 100")?;
        require(self.traffic.len() <= MAX_VERSIONS, "traffic", "can name at most 100 versions")?;
        let once = |version| self.traffic.iter().filter(|share| share.version == version).count() == 1;
        require(
            self.traffic.iter().all(|share| once(share.version)),
            "traffic",
            "must name each version once",
        )?;
        require(self.runtime.max_batch_size != Some(0), "runtime.maxBatchSize", "must be 1 or more")?;
        if let Some(breach) = self.runtime.breach() {
            let rule = format!("can be {} only with engine: {}", breach.value, breach.engines.join(" or "));
            return Err(InvalidIntent { field: format!("runtime.{}", breach.field), rule });
        }
        self.rollout.as_ref().map_or(Ok(()), Rollout::validate)
    }
}

impl Versions {
    fn validate(&self) -> Result<(), InvalidIntent> {
        let policies = [self.latest.is_some(), self.all, !self.specific.is_empty()];
        let chosen = policies.into_iter().filter(|set| *set).count();
        require(chosen <= 1, "versions", "takes only one of latest, all and specific")?;
        let in_range = |latest| (1..=MAX_VERSIONS).contains(&(latest as usize));
        require(self.latest.is_none_or(in_range), "versions.latest", "must be from 1 to 100")?;
        require(self.specific.len() <= MAX_VERSIONS, "versions.specific", "can name at most 100 versions")?;
        require(self.digests.len() <= MAX_VERSIONS, "versions.digests", "can name at most 100 versions")?;
        let is_number = |key: &String| key.parse::<Version>().is_ok_and(|number| number.to_string() == *key);
        require(
            self.digests.keys().all(is_number),
            "versions.digests",
            "must have version numbers as its keys, with no leading zeros",
        )?;
        require(
            self.digests.values().all(|digest| is_digest_prefix(digest)),
            "versions.digests",
            "must give from 8 to 64 lower-case hexadecimal digits of each digest",
        )?;
        require(self.labels.len() <= MAX_VERSIONS, "versions.labels", "can hold at most 100 labels")?;
        require(
            self.labels.keys().all(|label| is_label(label)),
            "versions.labels",
            "must start with a letter and hold at most 63 letters, digits, '-', '_' and '.'",
        )
    }
}

fn is_digest_prefix(text: &str) -> bool {
    (8..=64).contains(&text.len()) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_label(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

impl Rollout {
    fn validate(&self) -> Result<(), InvalidIntent> {
        let is_share = |value: f64| (0.0..=1.0).contains(&value);
        let is_ratio = |value: f64| value.is_finite() && value >= 1.0;
        require(self.deadline.is_none_or(|it| !it.0.is_zero()), "rollout.deadline", "must be more than 0s")?;
        if let Some(shadow) = &self.shadow {
            require((1..=100).contains(&shadow.percent), "rollout.shadow.percent", "must be from 1 to 100")?;
            require(shadow.min_requests > 0, "rollout.shadow.minRequests", "must be 1 or more")?;
            require(is_share(shadow.min_agreement), "rollout.shadow.minAgreement", "must be from 0 to 1")?;
            let ratio = shadow.max_latency_ratio;
            require(ratio.is_none_or(is_ratio), "rollout.shadow.maxLatencyRatio", "must be 1 or more")?;
            let mut tolerances = shadow.outputs.iter().filter_map(|output| output.tolerance);
            let usable = tolerances.all(|tolerance| tolerance.is_finite() && tolerance >= 0.0);
            require(usable, "rollout.shadow.outputs.tolerance", "must be 0 or more")?;
        }
        if let Some(canary) = &self.canary {
            let steps = &canary.steps;
            let rising = !steps.is_empty() && steps.is_sorted_by(|earlier, later| earlier < later);
            require(
                rising && steps.iter().all(|step| (1..=99).contains(step)),
                "rollout.canary.steps",
                "must be rising percentages from 1 to 99",
            )?;
            require(canary.min_requests > 0, "rollout.canary.minRequests", "must be 1 or more")?;
            require(is_share(canary.max_error_rate), "rollout.canary.maxErrorRate", "must be from 0 to 1")?;
            require(
                is_ratio(canary.max_latency_ratio),
                "rollout.canary.maxLatencyRatio",
                "must be 1 or more",
            )?;
        }
        Ok(())
    }
}
