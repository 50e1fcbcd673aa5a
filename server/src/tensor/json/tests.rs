use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::tensor::{DataType, Number, StringsBuilder, Tensor, seeded};

fn read(text: &str, datatype: DataType) -> Result<Tensor, String> {
    let mut reader = Reader::new(text.as_bytes());
    let tensor = read_tensor(&mut reader, datatype, 0).map_err(|error| error.to_string())?;
    reader.finish().map_err(|error| error.to_string())?;
    Ok(tensor)
}

fn round_trip(tensor: &Tensor) -> Tensor {
    let mut out = vec![b'['];
    write_elements(&mut out, tensor).unwrap();
    out.push(b']');
    read(str::from_utf8(&out).unwrap(), tensor.datatype()).unwrap()
}

/// Reads `text` both near the end of the input and far from it, since the scanner differs there.
fn assert_reads_as_std_does(text: &str) {
    let expected = text.parse::<f32>().unwrap();
    for padding in ["", &" ".repeat(30)] {
        let found =
            read(&format!("[{text}]{padding}"), DataType::Fp32).ok().map(|tensor| tensor.values::<f32>()[0]);
        assert_eq!(found.map(f32::to_bits), expected.is_finite().then_some(expected.to_bits()), "{text}");
    }
}

#[test]
fn floats_beside_a_tie_round_correctly() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let low = random.f32() * 10f32.powi(random.i32(-12..18));
        let tie = f64::from(low).midpoint(low.next_up().into());
        assert_reads_as_std_does(&format!("{tie:.*}", random.usize(0..30)));
    }
}

#[test]
fn nesting_gives_the_shape() {
    assert_eq!(read("7", DataType::Int8).unwrap().shape(), [0; 0]);
    assert_eq!(read("[]", DataType::Int8).unwrap().shape(), [0]);
    assert_eq!(read("[[],[]]", DataType::Int8).unwrap().shape(), [2, 0]);
    assert_eq!(read(" [ [1, 2 ,3],\n[4,5,6] ] ", DataType::Int8).unwrap().shape(), [2, 3]);
}

#[test]
fn mistakes_are_named() {
    for (text, datatype, problem) in [
        ("[[1],[2,3]]", DataType::Fp32, "ragged"),
        ("[[1],2]", DataType::Fp32, "expected an array"),
        ("[1,[2]]", DataType::Fp32, "expected a number"),
        ("[300]", DataType::Int8, "fits INT8, found `300`"),
        ("[1.0]", DataType::Int32, "fits INT32"),
        ("[18446744073709551616]", DataType::Uint64, "fits UINT64"),
        ("[1e39]", DataType::Fp32, "fits FP32"),
        ("[70000]", DataType::Fp16, "fits FP16"),
        ("[1]", DataType::Bool, "true or false"),
        ("[1,]", DataType::Fp32, "expected a number"),
        (&"[".repeat(100_000), DataType::Fp32, "limit of 32"),
    ] {
        let error = read(text, datatype).unwrap_err();
        assert!(error.contains(problem), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn decimals_match_the_standard_library(text in r"-?(0|[1-9][0-9]{0,21})(\.0{0,9}[0-9]{1,20})?([eE][+-]?[0-9]{1,2})?") {
        assert_reads_as_std_does(&text);
    }

    #[test]
    fn values_round_trip(floats in vec(prop::num::f32::ANY, 0..20), signed: Vec<i64>, unsigned: Vec<u64>, halves: Vec<u16>, texts: Vec<String>) {
        let halves = halves.into_iter().map(half::f16::from_bits).filter(|value| !Number::is_nan(*value));
        for tensor in [
            Tensor::vector(floats.into_iter().filter(|value| !value.is_nan()).collect()),
            Tensor::vector(signed),
            Tensor::vector(unsigned),
            Tensor::vector(halves.collect()),
            StringsBuilder::from_iter(texts).finish(),
        ] {
            prop_assert_eq!(round_trip(&tensor), tensor);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, ..seeded() })]

    #[test]
    fn accepts_the_same_grammar_as_serde_json(tokens in vec(prop::sample::select(
        &["[", "]", "[", "]", "{", "}", ",", ":", "\"", "\"a\"", "\\", "0", "1", "-", ".", "e", " ", "true"][..]), 0..7)
    ) {
        let text = tokens.concat();
        let mut reader = Reader::new(text.as_bytes());
        let accepted = reader.skip().and_then(|()| reader.finish()).is_ok();
        prop_assert_eq!(accepted, serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(), "{}", text);
        if accepted {
            let mut reader = Reader::new(text.as_bytes());
            prop_assert!(reader.defer().is_ok() && reader.finish().is_ok());
        }
    }
}
