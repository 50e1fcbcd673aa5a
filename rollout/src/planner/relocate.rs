//! Carrying a serving set over to replicas that have another engine or device.

use crate::{Plan, Precision, Runtime, stored::entry_id};

impl Plan {
    /// A [`successor`](Self::successor) for replicas that have only `wanted`'s engine and device. The same
    /// bytes serve there at FP32, so a lower precision is still a candidate that must pass its checks.
    pub fn relocated(mut self, wanted: &Runtime) -> Self {
        let moves = |runtime: &Runtime| (runtime.engine, runtime.device) != (wanted.engine, wanted.device);
        self.entries.retain(|entry| !(entry.is_candidate() && moves(&entry.runtime)));
        for entry in &mut self.entries {
            let runtime = &mut entry.runtime;
            if moves(runtime) {
                (runtime.engine, runtime.device) = (wanted.engine, wanted.device);
                runtime.precision = Precision::Fp32;
                entry.id = entry_id(entry.version, &entry.fingerprint, runtime);
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Engine, Entry, Source, Stage};

    fn serving(engine: Engine, precision: Precision) -> Plan {
        let runtime = Runtime { engine, precision, ..Runtime::default() };
        let entry =
            Entry { digest: Some("d".into()), stage: Stage::Serving, ..Entry::queued(1, "f", runtime) };
        Plan { entries: vec![entry], ..Plan::empty("m", Source::new("s3://models/m")) }
    }

    #[test]
    fn another_engine_starts_at_fp32_and_the_same_one_changes_nothing() {
        let default = serving(Engine::OnnxRuntime, Precision::Fp32);
        let bf16 = serving(Engine::OpenVino, Precision::Bf16);
        let wants_bf16 = &bf16.entries[0].runtime;
        assert_eq!(default.clone().relocated(wants_bf16), serving(Engine::OpenVino, Precision::Fp32));
        assert_eq!(bf16.clone().relocated(&Runtime::default()), default);
        assert_eq!(bf16.clone().relocated(wants_bf16), bf16);
    }
}
