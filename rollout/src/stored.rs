//! How the user's settings are written into plans and hashed.
//!
//! The settings refuse unknown fields, to catch typos. Their stored forms do not, so that a pod pinned to an
//! older image can read a newer plan. Use `#[serde(with = "crate::stored")]` on any stored field that holds one.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::{
    Batching, Canary, Comparison, Device, Engine, OutputRule, Precision, Rollout, Runtime, Shadow, Share,
    Span, Version, stable_hash,
};

pub(crate) trait Stored: Clone {
    type Form: Serialize + DeserializeOwned;

    fn into_form(self) -> Self::Form;
    fn from_form(form: Self::Form) -> Self;
}

pub(crate) fn serialize<T: Stored, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    value.clone().into_form().serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Stored, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Form::deserialize(deserializer).map(T::from_form)
}

impl<T: Stored> Stored for Option<T> {
    type Form = Option<T::Form>;

    fn into_form(self) -> Self::Form {
        self.map(T::into_form)
    }

    fn from_form(form: Self::Form) -> Self {
        form.map(T::from_form)
    }
}

impl<T: Stored> Stored for Vec<T> {
    type Form = Vec<T::Form>;

    fn into_form(self) -> Self::Form {
        self.into_iter().map(T::into_form).collect()
    }

    fn from_form(form: Self::Form) -> Self {
        form.into_iter().map(T::from_form).collect()
    }
}

/// Declares a setting's stored form. A field that is added to the setting alone does not compile. Give it a
/// default here and skip that when writing, since the first releases refuse fields that they do not know.
macro_rules! stored_as {
    ($setting:ident, $form:ident { $($(#[$attribute:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub(crate) struct $form {
            $($(#[$attribute])* $field: $kind,)*
        }

        impl Stored for $setting {
            type Form = $form;

            fn into_form(self) -> $form {
                let Self { $($field),* } = self;
                $form { $($field),* }
            }

            fn from_form($form { $($field),* }: $form) -> Self {
                Self { $($field),* }
            }
        }
    };
}

stored_as!(Runtime, StoredRuntime {
    #[serde(default)]
    batching: Batching,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_batch_size: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_batch_delay: Option<Span>,
    #[serde(default)]
    engine: Engine,
    #[serde(default)]
    precision: Precision,
    #[serde(default)]
    device: Device,
});

stored_as!(Share, StoredShare { version: Version, percent: u32 });

stored_as!(OutputRule, StoredOutputRule {
    name: String,
    #[serde(default)]
    compare: Comparison,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tolerance: Option<f64>,
});

// Plans hold the hashes below, so the text that is hashed must never change. A new setting may only be
// appended to it, and only when it is not at its default.

/// Ids come from content, so that a plan made afresh names what the replicas already hold.
pub(crate) fn entry_id(version: Version, fingerprint: &str, runtime: &Runtime) -> String {
    let Runtime { batching, max_batch_size, max_batch_delay, engine, precision, device } = runtime;
    let batching = match batching {
        Batching::Auto => "Auto",
        Batching::Never => "Never",
    };
    let text = format!(
        "{fingerprint} Runtime {{ batching: {batching}, max_batch_size: {}, max_batch_delay: {}, engine: {}, \
         precision: {}, device: {} }}",
        optional(max_batch_size.map(|rows| rows.to_string())),
        optional(max_batch_delay.map(|delay| format!("Span({:?})", delay.0))),
        engine.name(),
        capitalised(precision.name()),
        capitalised(device.name()),
    );
    format!("{version}-{:016x}", stable_hash(text.as_bytes()))
}

/// Changes with the shadow's and the canary's settings. `None` if there is neither.
pub(crate) fn judges(Rollout { shadow, canary, .. }: &Rollout) -> Option<String> {
    let text = [shadow.as_ref().map(shadow_text), canary.as_ref().map(canary_text)].map(optional).join(" ");
    (shadow.is_some() || canary.is_some()).then(|| format!("{:016x}", stable_hash(text.as_bytes())))
}

fn shadow_text(
    Shadow { percent, min_requests, min_agreement, max_latency_ratio, outputs }: &Shadow,
) -> String {
    format!(
        "Shadow {{ percent: {percent}, min_requests: {min_requests}, min_agreement: {}, max_latency_ratio: {}, \
         outputs: {} }}",
        float(*min_agreement),
        optional(max_latency_ratio.map(float)),
        list(outputs.iter().map(rule_text)),
    )
}

fn rule_text(OutputRule { name, compare, tolerance }: &OutputRule) -> String {
    let compare = match compare {
        Comparison::TopClass => "TopClass",
        Comparison::Tolerance => "Tolerance",
        Comparison::Ignore => "Ignore",
    };
    format!(
        "OutputRule {{ name: {name:?}, compare: {compare}, tolerance: {} }}",
        optional(tolerance.map(float))
    )
}

fn canary_text(Canary { steps, min_requests, max_error_rate, max_latency_ratio }: &Canary) -> String {
    format!(
        "Canary {{ steps: {}, min_requests: {min_requests}, max_error_rate: {}, max_latency_ratio: {} }}",
        list(steps.iter().map(u32::to_string)),
        float(*max_error_rate),
        float(*max_latency_ratio),
    )
}

fn optional(text: Option<String>) -> String {
    text.map_or_else(|| "None".into(), |text| format!("Some({text})"))
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn float(value: f64) -> String {
    format!("{value:?}")
}

fn capitalised(name: &str) -> String {
    name[..1].to_owned() + &name[1..].to_lowercase()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    // The expected values are from plans that the first release wrote.

    #[test]
    fn entry_ids_never_change() {
        let tuned = json!({"batching": "Never", "maxBatchSize": 8, "maxBatchDelay": "1ms 500us"});
        assert_eq!(entry_id(1, "b9fa588df677ea5df3bf9711", &Runtime::default()), "1-7a589cda9cabf87d");
        assert_eq!(
            entry_id(1, "0a58e613d72bc0a6289efd83", &from_value(tuned).unwrap()),
            "1-5471cc0d900ffe2f"
        );
    }

    #[test]
    fn entry_ids_spell_every_runtime_as_they_first_did() {
        let spellings = [
            "OnnxRuntime, precision: Fp32, device: Cpu",
            "OpenVino, precision: Fp32, device: Cpu",
            "OpenVino, precision: Bf16, device: Cpu",
            "OnnxRuntime, precision: Fp32, device: Cuda",
        ];
        for (runtime, spelling) in Runtime::supported().zip(spellings) {
            let start = "f Runtime { batching: Auto, max_batch_size: None, max_batch_delay: None, engine:";
            let hash = stable_hash(format!("{start} {spelling} }}").as_bytes());
            assert_eq!(entry_id(1, "f", &runtime), format!("1-{hash:016x}"));
        }
    }

    #[test]
    fn the_hash_of_the_checks_never_changes() {
        let outputs = json!([{"name": "y", "tolerance": 1e-7}, {"name": "z", "compare": "Ignore"}]);
        let full = json!({"percent": 100, "minRequests": 5, "maxLatencyRatio": 30, "outputs": outputs});
        for (rollout, expected) in [
            (json!({"shadow": {"percent": 100, "minRequests": 5}}), Some("5baa0d75f535bc3b")),
            (json!({"shadow": full, "canary": {}, "deadline": "1h", "approve": 2}), Some("07cee10b0dc1fc2f")),
            (json!({"requireApproval": true}), None),
        ] {
            assert_eq!(judges(&from_value(rollout).unwrap()).as_deref(), expected);
        }
    }
}
