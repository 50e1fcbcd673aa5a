//! A store's errors, as failures.
//!
//! Messages are built from parts, because object_store's own hold timings, request ids and signed
//! addresses. The same fault must read the same at every poll, and show no secret.

use std::error::Error;
use std::iter::successors;

use baton_rollout::{Failure, Reason};
use http::StatusCode;
use object_store::RetryError;

pub fn explain(error: &object_store::Error) -> Failure {
    let causes = || successors(Some(error as &dyn Error), |&error| error.source());
    if let Some(key) = causes().find_map(|cause| cause.downcast_ref::<object_store::path::Error>()) {
        return Failure::new(Reason::InvalidSource, format!("a key cannot be a file name; delete it: {key}"));
    }
    let request = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
    if let Some((status, request)) = request.and_then(|request| Some((request.status()?, request))) {
        return refusal(status, request.body().unwrap_or_default());
    }
    let cause = causes().last().unwrap_or(error).to_string();
    if cause.contains("incorrectly configured region") {
        return Failure::new(Reason::InvalidSource, "the bucket is in another region; set the region");
    }
    let advice = if cause.contains("UnknownIssuer") {
        "; give a private CA as ca.crt among the credentials"
    } else {
        ""
    };
    Failure::new(Reason::StorageUnavailable, format!("{cause}{advice}"))
}

fn refusal(status: StatusCode, body: &str) -> Failure {
    let code = element(body, "Code");
    let reason = match (status.as_u16(), code) {
        (401 | 403, _) | (_, Some("ExpiredToken" | "InvalidToken" | "InvalidIdentityToken")) => {
            Reason::AccessDenied
        }
        (404, _) => Reason::SourceNotFound,
        (301 | 400, _) => Reason::InvalidSource,
        _ => Reason::StorageUnavailable,
    };
    let detail: String =
        [code, element(body, "Message")].iter().flatten().flat_map(|part| [": ", part]).collect();
    Failure::new(reason, format!("the store answered {status}{detail}"))
}

/// The first line of an element of an XML error, unless it is implausibly long.
fn element<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = body.split_once(&format!("<{name}>"))?;
    rest.split(['<', '\n', '\r']).next().filter(|text| (1..=300).contains(&text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_the_cause_and_drops_what_varies() {
        let body = "<Error><Code>AuthorizationFailure</Code><Message>Not allowed.\nRequestId:17</Message>\
                    <StringToSign>secret</StringToSign></Error>";
        let expected = "the store answered 403 Forbidden: AuthorizationFailure: Not allowed.";
        assert_eq!(refusal(StatusCode::FORBIDDEN, body), Failure::new(Reason::AccessDenied, expected));
    }

    #[test]
    fn statuses_map_to_reasons() {
        for (status, body, reason) in [
            (400, "<Code>ExpiredToken</Code>", Reason::AccessDenied),
            (400, "<Code>AuthorizationHeaderMalformed</Code>", Reason::InvalidSource),
            (404, "<Code>NoSuchBucket</Code>", Reason::SourceNotFound),
            (429, "", Reason::StorageUnavailable),
            (502, "<html>", Reason::StorageUnavailable),
        ] {
            assert_eq!(refusal(StatusCode::from_u16(status).unwrap(), body).reason, reason);
        }
    }
}
