//! Protobuf's text format, for `config.pbtxt` and `models.config`.

use miette::Diagnostic;
use prost_reflect::DynamicMessage;

use super::text;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct SyntaxError {
    line: usize,
    problem: String,
}

/// Parses `text` as `T`, whose protobuf name is `full_name`.
pub fn parse<T: prost::Message + Default>(full_name: &str, text: &str) -> Result<T, SyntaxError> {
    let schema = baton_proto::schema(full_name);
    let text = &with_colons(text);
    let message = DynamicMessage::parse_text_format(schema, text).map_err(|error| {
        let place = error.labels().and_then(|mut labels| labels.next());
        let offset = place.map_or(text.trim_end().len(), |label| label.offset());
        SyntaxError { line: text::line_at(text, offset), problem: error.to_string() }
    })?;
    Ok(message.transcode_to().expect("a message decodes as its own type"))
}

/// The format lets `input [...]` stand for `input: [...]`, and nearly every config relies on that, but
/// prost-reflect wants the colon. Lines keep their numbers.
fn with_colons(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    // The character that ends the string or comment being copied.
    let mut closer = None;
    let (mut escaped, mut after_name) = (false, false);
    for c in text.chars() {
        match (closer, c) {
            (Some(_), _) if escaped => escaped = false,
            (Some('"' | '\''), '\\') => escaped = true,
            (Some(end), _) => closer = (c != end).then_some(end),
            (None, '#') => closer = Some('\n'),
            (None, _) if c.is_whitespace() => {}
            (None, _) => {
                if c == '[' && after_name {
                    result.push(':');
                }
                closer = ['"', '\''].contains(&c).then_some(c);
                after_name = c.is_ascii_alphanumeric() || c == '_';
            }
        }
        result.push(c);
    }
    result
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn colons_go_only_between_a_name_and_its_list() {
        for (text, expected) in [
            ("a [{}] b: [1]", "a :[{}] b: [1]"),
            ("a # it's b [\\\n[]", "a # it's b [\\\n:[]"),
            (r#"a: "b [\" c [" d[]"#, r#"a: "b [\" c [" d:[]"#),
            (r#"a: '#"\\' b []"#, r#"a: '#"\\' b :[]"#),
        ] {
            assert_eq!(with_colons(text), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_parses_or_names_one_of_its_lines(
            text in r#"(input|name|dims|parameters|key|[\[\]{}<>:,"'#\\\n é-]|1|9{20}){0,24}"#
        ) {
            if let Err(error) = parse::<baton_proto::inference::ModelConfig>("inference.ModelConfig", &text) {
                prop_assert!(error.line <= text.split('\n').count());
            }
        }
    }
}
