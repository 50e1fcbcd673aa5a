//! What a model's status still shows of a record that was lost with its plan. Pure.

use baton_rollout::{
    Basis, Failure, Naming, NamingField, Pass, Precision, Reason, Record, Runtime, VersionState,
    VersionStatus, Withdrawal,
};

use crate::api::InferenceModel;

pub fn from_status(model: &InferenceModel) -> Record {
    let Some(status) = &model.status else { return Record::default() };
    let serving = || status.versions.iter().filter(|it| it.state == VersionState::Serving);
    let default = serving().find(|it| Some(it.version) == status.serving_version);
    let pass = default.and_then(|it| {
        let (version, digest) = (it.version, it.digest.clone()?);
        Some(Pass { version, digest, runtime: Runtime::default(), basis: Basis::Inferred, at: 1 })
    });
    // Bytes that were also serving failed only on another runtime, which is checked again.
    let withdrawn = status.versions.iter().filter(|it| serving().all(|served| served.digest != it.digest));

    // A number that the operator has acted on, and that left a version held back, was for other bytes.
    let naming = |(field, version)| {
        let mut versions = status.versions.iter().filter(|it| it.version == version);
        let served = serving().find(|it| it.version == version);
        let digest = match served {
            Some(served) => served.digest.clone()?,
            None => versions.any(|it| is_held_back_despite(field, it)).then(String::new)?,
        };
        Some(Naming { field, version, digest: Some(digest), precision: Precision::Fp32, at: 1 })
    };
    let intent = model.spec.intent();
    let was_acted_on = status.observed_generation == model.metadata.generation;
    Record {
        passes: Vec::from_iter(pass),
        withdrawals: withdrawn.filter_map(withdrawal).collect(),
        namings: intent.namings().filter(|_| was_acted_on).filter_map(naming).collect(),
    }
}

fn is_held_back_despite(field: NamingField, version: &VersionStatus) -> bool {
    match version.state {
        VersionState::AwaitingApproval => field != NamingField::Specific,
        VersionState::Shadow | VersionState::Canary | VersionState::Withdrawn => {
            field == NamingField::Promote
        }
        _ => false,
    }
}

fn withdrawal(version: &VersionStatus) -> Option<Withdrawal> {
    let reason = match version.state {
        VersionState::Withdrawn => Reason::Withdrawn,
        VersionState::Quarantined => Reason::Quarantined,
        _ => return None,
    };
    Some(Withdrawal {
        version: version.version,
        fingerprint: String::new(),
        digest: version.digest.clone()?,
        only_with: None,
        judged_by: None,
        against_deleted: false,
        failure: Failure::new(reason, version.message.clone().unwrap_or_default()),
        at: 1,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn recalled(rollout: Value, generation: u32, versions: &[(u64, &str, &str)]) -> Record {
        let version = |&(version, state, digest): &(u64, &str, &str)| json!({"version": version, "state": state, "digest": digest, "traffic": 0, "loaded": 0, "desired": 0});
        let versions = Vec::from_iter(versions.iter().map(version));
        let model = json!({
            "metadata": {"name": "m", "generation": generation},
            "spec": {"source": {"uri": "s3://models/m"}, "rollout": rollout},
            "status": {"observedGeneration": 1, "servingVersion": 1, "versions": versions},
        });
        from_status(&serde_json::from_value(model).unwrap())
    }

    #[test]
    fn the_default_has_passed_and_withdrawn_bytes_are_barred_unless_they_were_serving_too() {
        let versions =
            [(3, "Serving", "c"), (2, "Withdrawn", "b"), (1, "Serving", "a"), (1, "Withdrawn", "a")];
        let record = recalled(json!({}), 1, &versions);
        assert_eq!(Vec::from_iter(record.passes.iter().map(|it| &*it.digest)), ["a"]);
        assert_eq!(Vec::from_iter(record.withdrawals.iter().map(|it| &*it.digest)), ["b"]);
    }

    #[test]
    fn a_number_that_was_spent_stays_spent() {
        for (rollout, generation, state, expected) in [
            (json!({"approve": 1}), 1, "Shadow", Some("a")),
            (json!({"approve": 2}), 1, "AwaitingApproval", Some("")),
            (json!({"approve": 2}), 2, "AwaitingApproval", None),
            (json!({"approve": 2}), 1, "Shadow", None),
            (json!({"promote": 2}), 1, "Withdrawn", Some("")),
        ] {
            let record = recalled(rollout, generation, &[(2, state, "b"), (1, "Serving", "a")]);
            assert_eq!(record.namings.first().and_then(|it| it.digest.as_deref()), expected, "{state}");
        }
    }
}
