//! The CustomResourceDefinition, with the rules that the API server checks at apply time.

use baton_rollout::{Restriction, Runtime};
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::InferenceModel;

pub(super) const SCHEMA: &str = "/spec/versions/0/schema/openAPIV3Schema";

/// The field, its CEL rule, and how to mend a breach. They stand in a table because many of the fields'
/// types belong to the planner, which knows nothing of Kubernetes.
const RULES: &[(&str, &str, &str)] = &[
    (
        "",
        "size(self.metadata.name) <= 63 && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        "the name is also the Service's: use at most 63 lower-case letters, digits and '-', starting with a letter",
    ),
    (
        "spec",
        "!(has(self.rollout) && has(self.traffic) && size(self.traffic) > 0)",
        "traffic cannot be combined with rollout; remove one",
    ),
    (
        "spec",
        "self.swap != 'ResourcePreserving' || !(has(self.rollout) || (has(self.traffic) && size(self.traffic) > 0))",
        "traffic and rollout hold two versions at once; remove them or use swap: AvailabilityPreserving",
    ),
    (
        "spec.source.uri",
        "self.matches('^(s3|gs|az|pvc)://[^/]+(/.*)?$')",
        "write s3://bucket/path, gs://bucket/path, az://container/path or pvc://claim/path",
    ),
    (
        "spec.source.uri",
        "!self.matches('^[a-z0-9]+://[^/]*@') && !self.contains('?')",
        "the address cannot hold credentials or a query; put credentials in a Secret and set secretRef",
    ),
    ("spec.source.uri", "!self.matches('/[.][.](/|$)')", "write the path without '..'"),
    (
        "spec.source.endpoint",
        "self.matches('^https?://[^/@?]+(/[^?]*)?$')",
        "write https://host:port, with no credentials or query; put credentials in a Secret and set secretRef",
    ),
    (
        "spec.source",
        "self.insecure || !has(self.endpoint) || !self.endpoint.startsWith('http://')",
        "this endpoint is plain HTTP; use https:// or set insecure: true",
    ),
    (
        "spec.source",
        "self.auth != 'Instance' || !has(self.endpoint)",
        "auth: Instance would send the node's credentials to the endpoint; remove one of the two",
    ),
    (
        "spec.source",
        "!self.uri.startsWith('pvc://') || !(has(self.secretRef) || has(self.endpoint) || has(self.region))",
        "a pvc:// source takes no secretRef, endpoint or region; remove them",
    ),
    (
        "spec.source.interval",
        "!self.contains(' ') && duration(self) >= duration('1s')",
        "write a duration of 1s or more, without spaces, such as 10s or 1m30s",
    ),
    (
        "spec.versions",
        "[has(self.latest), has(self.all) && self.all, has(self.specific) && size(self.specific) > 0].filter(set, set).size() <= 1",
        "set only one of latest, all and specific",
    ),
    (
        "spec.versions.labels",
        "self.all(label, label.matches('^[A-Za-z][-A-Za-z0-9_.]{0,62}$'))",
        "start each label with a letter, and use at most 63 letters, digits, '-', '_' and '.'",
    ),
    (
        "spec.traffic",
        "size(self) == 0 || self.map(share, share.percent).sum() == 100",
        "make the percentages add up to 100",
    ),
    (
        "spec.traffic",
        "self.all(share, self.exists_one(other, other.version == share.version))",
        "name each version once",
    ),
    (
        "spec.versions.digests",
        "self.all(version, version.matches('^(0|[1-9][0-9]{0,18})$'))",
        "use version numbers as the keys, such as \"7\"",
    ),
    ("spec.rollout.deadline", "self.matches('[1-9]')", "write a duration of more than 0s, such as 24h"),
    (
        "spec.rollout.canary.steps",
        "self.isSorted() && self.all(step, self.exists_one(other, other == step))",
        "list the steps in rising order, such as [10, 50]",
    ),
];

pub fn definition() -> Value {
    let mut definition = json!(InferenceModel::crd());
    let schema = definition.pointer_mut(SCHEMA).expect("the derived definition has a schema");
    let rules = RULES.iter().map(|&(field, rule, message)| (field, rule.into(), message.into()));
    for (field, rule, message) in rules.chain(Runtime::restrictions().iter().map(runtime_rule)) {
        let pointer: String = field.split_terminator('.').map(|name| format!("/properties/{name}")).collect();
        let field =
            schema.pointer_mut(&pointer).and_then(Value::as_object_mut).expect("rules name real fields");
        if let Value::Array(rules) = field.entry("x-kubernetes-validations").or_insert(json!([])) {
            rules.push(json!({"rule": rule, "message": message}));
        }
    }
    tidy(schema);
    definition
}

fn runtime_rule(restriction: &Restriction) -> (&'static str, String, String) {
    let Restriction { field, value, default, engines } = restriction;
    let engines: String = engines.iter().map(|engine| format!(" || self.engine == '{engine}'")).collect();
    let advice = format!("{restriction}; set that, or use {field}: {default}");
    ("spec.runtime", format!("self.{field} != '{value}'{engines}"), advice)
}

pub fn definition_yaml() -> String {
    let yaml = serde_saphyr::to_string(&definition()).expect("JSON is valid YAML");
    format!("# Generated by `baton-operator crd`. Do not edit.\n{yaml}")
}

/// Kubernetes warns about unsigned formats, and `kubectl explain` wraps descriptions by itself.
fn tidy(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("format", Value::String(format)) if format.starts_with("uint") => *format = "int64".into(),
            ("description", Value::String(text)) => {
                *text = text.split_whitespace().collect::<Vec<_>>().join(" ")
            }
            (_, value) => tidy(value),
        }
    }
}
