use super::*;

fn rows<T: Number>(count: i64, values: &[T]) -> Tensor {
    Tensor::from_values(smallvec::smallvec![count, values.len() as i64 / count], values.to_vec()).unwrap()
}

fn named<'a>(name: &'a str, tensor: &'a Tensor, labels: &'a [String]) -> Named<'a> {
    Named { name, tensor, labels, classified: false, batched: false, multi_label: false }
}

fn judge(name: &str, stable: &Tensor, candidate: &Tensor, rules: &[OutputRule]) -> Verdict {
    compare(&[named(name, stable, &[])], &[named(name, candidate, &[])], rules)
}

fn labels(names: &str) -> Vec<String> {
    names.split_whitespace().map(String::from).collect()
}

#[test]
fn classes_are_compared_by_name() {
    let (scores, swapped) = (rows(1, &[3.0f32, 1.0]), rows(1, &[1.0f32, 3.0]));
    let exact = [OutputRule { name: "logits".into(), compare: Comparison::Tolerance, tolerance: None }];
    for (ours, theirs, found, agreed) in [
        ("NEG POS", "NEG POS", &scores, true),
        ("NEG POS", "POS NEG", &scores, false),
        ("NEG POS", "POS NEG", &swapped, true),
        ("NEG POS", "", &scores, false),
        ("NEG POS", "bad good", &scores, false),
        ("", "NEG POS", &scores, true),
        ("", "NEG POS", &swapped, false),
    ] {
        for rules in [&[][..], &exact] {
            let (ours, theirs) = (labels(ours), labels(theirs));
            let verdict =
                compare(&[named("logits", &scores, &ours)], &[named("logits", found, &theirs)], rules);
            assert_eq!(verdict.agreed(), agreed, "{ours:?} {theirs:?} {found:?} {rules:?}");
        }
    }
}

#[test]
fn a_multi_label_model_is_compared_tag_by_tag() {
    for (name, stable, (candidate, theirs), agreed) in [
        ("logits", [9.0f32, 2.0, -2.0], ([9.0f32, -2.0, 2.0], "a b c"), false),
        ("logits", [9.0, 2.0, -2.0], ([9.0, -2.0, 2.0], "a c b"), true),
        ("logits", [9.0, 2.0, -2.0], ([1.0, 5.0, -0.1], "a b c"), true),
        ("logits", [0.9, 0.6, 0.1], ([0.9, 0.4, 0.7], "a b c"), true),
        ("y", [0.9, 0.6, 0.1], ([0.9, 0.4, 0.1], "a b c"), false),
        ("y", [0.9, 0.6, 0.1], ([0.6, 0.9, 0.4], "a b c"), true),
    ] {
        let (stable, candidate) = (rows(1, &stable), rows(1, &candidate));
        let (ours, theirs) = (labels("a b c"), labels(theirs));
        let stable = Named { multi_label: true, ..named(name, &stable, &ours) };
        let verdict = compare(&[stable], &[named(name, &candidate, &theirs)], &[]);
        assert_eq!((verdict.agreed(), verdict.by_tags), (agreed, true), "{candidate:?}");
    }
}

#[test]
fn a_row_agrees_when_every_output_does_in_it() {
    let scores = [[3.0f32, 1.0, 3.0, 1.0, 3.0, 1.0], [1.0, 3.0, 3.0, 1.0, 3.0, 1.0]].map(|it| rows(3, &it));
    let flags = [[true, true, true], [true, false, true]].map(Tensor::booleans);
    let [stable, candidate] =
        [0, 1].map(|it| [named("logits", &scores[it], &[]), named("flag", &flags[it], &[])]);
    for (outputs, found, counts) in
        [(0..1, 2, (2, 3)), (0..2, 2, (1, 3)), (1..2, 2, (0, 1)), (0..2, 0, (0, 3))]
    {
        let verdict = compare(&stable[outputs], &candidate[..found], &[]);
        assert_eq!((verdict.agreed_rows, verdict.rows), counts);
    }
}

#[test]
fn infers_how_to_compare() {
    let nan = f32::NAN;
    for (name, stable, candidate, agreed, by_top_class) in [
        ("y", rows(1, &[0.9f32, 0.1]), rows(1, &[0.6f32, 0.4]), true, true),
        ("y", rows(2, &[0.9f32, 0.1, 0.2, 0.8]), rows(2, &[0.9f32, 0.1, 0.8, 0.2]), false, true),
        ("Logits", rows(1, &[3.0f32, -1.0]), rows(1, &[9.0f32, 2.0]), true, true),
        ("probability", rows(2, &[0.9f32, 0.1]), rows(2, &[0.6f32, 0.4]), false, false),
        ("probability", Tensor::vector(vec![0.9f32, 0.1]), Tensor::vector(vec![0.6f32, 0.4]), false, false),
        ("y", rows(1, &[3.0f32, -1.0]), rows(1, &[9.0f32, 2.0]), false, false),
        ("y", rows(1, &[3000.0f32, 0.0]), rows(1, &[3002.0f32, 0.0009]), true, false),
        ("y", rows(1, &[nan, f32::INFINITY]), rows(1, &[nan, f32::INFINITY]), true, false),
        ("y", rows(1, &[3e-4f32, 1e-4]), rows(1, &[1e-4f32, 3e-4]), false, false),
        ("y", rows(1, &[2.0f32, 5.0]), rows(1, &[2.0f32, nan]), false, false),
        ("y", rows(1, &[1i64 << 60]), rows(1, &[(1i64 << 60) + 1]), false, false),
        ("y", rows(1, &[1.0f32, 2.0]), rows(2, &[1.0f32, 2.0]), false, false),
        ("y", Tensor::booleans([true]), Tensor::booleans([false]), false, false),
        ("y", rows::<f32>(1, &[]), rows::<f32>(1, &[]), true, false),
    ] {
        let verdict = judge(name, &stable, &candidate, &[]);
        assert_eq!(
            (verdict.agreed(), verdict.by_top_class),
            (agreed, by_top_class),
            "{stable:?} {candidate:?}"
        );
    }
}

#[test]
fn a_rule_overrides_the_inference() {
    let (stable, candidate) = (rows(1, &[3.0f32, 1.0]), rows(1, &[4.0f32, 1.0]));
    for (compare, tolerance, agreed, largest_difference) in [
        (Comparison::Tolerance, None, false, 1.0),
        (Comparison::Tolerance, Some(0.5), true, 1.0),
        (Comparison::TopClass, None, true, 1.0),
        (Comparison::Ignore, None, true, 0.0),
    ] {
        let verdict = judge("y", &stable, &candidate, &[OutputRule { name: "y".into(), compare, tolerance }]);
        assert_eq!((verdict.agreed(), verdict.largest_difference), (agreed, largest_difference));
    }
}

#[test]
fn a_nan_beside_the_right_top_class_is_still_noticed() {
    let verdict = judge("logits", &rows(1, &[3.0f32, 1.0]), &rows(1, &[3.0f32, f32::NAN]), &[]);
    assert_eq!((verdict.agreed(), verdict.stable_finite, verdict.candidate_finite), (true, true, false));
}
