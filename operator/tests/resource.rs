//! The resource's schema, and the files generated from it.

use std::fs;
use std::path::Path;

use baton_operator::api::{self, InferenceModel};

fn committed(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap_or_default()
}

#[test]
fn the_definition_is_current() {
    let path = "crds/inferencemodels.baton.dev.yaml";
    assert!(committed(path) == api::definition_yaml(), "run: cargo run -p baton-operator crd > {path}");
}

#[test]
fn the_reference_is_current() {
    let path = "docs/resource.md";
    assert!(committed(path) == api::reference(), "run: cargo run -p baton-operator reference > {path}");
}

#[test]
fn every_field_is_explained() {
    let reference = api::reference();
    let unexplained: Vec<_> = reference.lines().filter(|row| row.ends_with("| null |")).collect();
    assert_eq!(unexplained, [""; 0]);
}

/// Clusters hold resources like the fixture. Add to it, and never change what it holds.
#[test]
fn a_stored_resource_keeps_its_meaning() {
    let stored: serde_json::Value = serde_saphyr::from_str(include_str!("v1alpha1.yaml")).unwrap();
    let model: InferenceModel = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(model.spec.intent().validate(), Ok(()));
    assert_kept(&stored, &serde_json::json!(model));
}

fn assert_kept(stored: &serde_json::Value, read: &serde_json::Value) {
    match stored.as_object() {
        Some(fields) => fields.iter().for_each(|(name, field)| assert_kept(field, &read[name])),
        None => assert_eq!(stored, read),
    }
}
