//! Which settings a storage client gets: a pure decision.
//!
//! Given no usable credentials, every object_store client asks its cloud's metadata service. Only
//! `auth: Instance` may do that, so the other choices end in a complete set of credentials or a failure.

use std::collections::BTreeMap;

use baton_rollout::{Auth, Failure, Reason};
use url::Url;

use super::cloud::Address;
use super::variables::Variables;
use crate::repository::location::Cloud;

/// An object_store setting, and the variables that can give it.
type Setting = (&'static str, &'static [&'static str]);

struct Provider {
    endpoint: Setting,
    allow_http: &'static [&'static str],
    /// Passed on however the client signs in.
    general: &'static [Setting],
    /// Ways to sign in, in order of preference: what each needs, and what else it can use.
    sign_ins: &'static [(&'static [Setting], &'static [Setting])],
    /// Passed on only under `auth: Instance`.
    instance: &'static [Setting],
    /// Given a dummy value under `auth: Anonymous`, so that no credential provider is ever built.
    placeholders: &'static [&'static str],
    advice: &'static str,
}

const S3: Provider = Provider {
    endpoint: ("endpoint", &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
    allow_http: &["AWS_ALLOW_HTTP"],
    general: &[
        ("region", &["AWS_REGION", "AWS_DEFAULT_REGION"]),
        ("virtual_hosted_style_request", &["AWS_VIRTUAL_HOSTED_STYLE_REQUEST"]),
        ("request_payer", &["AWS_REQUEST_PAYER"]),
    ],
    sign_ins: &[
        (
            &[("access_key_id", &["AWS_ACCESS_KEY_ID"]), ("secret_access_key", &["AWS_SECRET_ACCESS_KEY"])],
            &[("session_token", &["AWS_SESSION_TOKEN"])],
        ),
        (
            &[("web_identity_token_file", &["AWS_WEB_IDENTITY_TOKEN_FILE"]), ("role_arn", &["AWS_ROLE_ARN"])],
            &[
                ("role_session_name", &["AWS_ROLE_SESSION_NAME"]),
                ("endpoint_url_sts", &["AWS_ENDPOINT_URL_STS"]),
            ],
        ),
    ],
    instance: &[
        ("container_credentials_relative_uri", &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]),
        ("container_credentials_full_uri", &["AWS_CONTAINER_CREDENTIALS_FULL_URI"]),
        ("container_authorization_token_file", &["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]),
    ],
    placeholders: &["access_key_id", "secret_access_key"],
    advice: "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE",
};

const GCS: Provider = Provider {
    endpoint: ("base_url", &["GOOGLE_BASE_URL"]),
    allow_http: &["GOOGLE_ALLOW_HTTP"],
    general: &[],
    sign_ins: &[
        (&[("service_account_key", &["GOOGLE_SERVICE_ACCOUNT_KEY"])], &[]),
        (&[("application_credentials", &["GOOGLE_APPLICATION_CREDENTIALS"])], &[]),
        (&[("bearer_token", &["GOOGLE_BEARER_TOKEN"])], &[]),
    ],
    instance: &[],
    placeholders: &["bearer_token"],
    advice: "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY",
};

const AZURE_ACCOUNT: Setting = ("account_name", &["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"]);
const AZURE_CLIENT: Setting = ("client_id", &["AZURE_CLIENT_ID"]);
const AZURE_TENANT: Setting = ("tenant_id", &["AZURE_TENANT_ID"]);
const AZURE_AUTHORITY: Setting = ("authority_host", &["AZURE_AUTHORITY_HOST"]);

const AZURE: Provider = Provider {
    endpoint: ("endpoint", &["AZURE_STORAGE_ENDPOINT"]),
    allow_http: &["AZURE_ALLOW_HTTP"],
    general: &[AZURE_ACCOUNT],
    sign_ins: &[
        (
            &[(
                "access_key",
                &["AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCESS_KEY"],
            )],
            &[],
        ),
        (&[("sas_token", &["AZURE_STORAGE_SAS_TOKEN"])], &[]),
        (
            &[AZURE_CLIENT, AZURE_TENANT, ("federated_token_file", &["AZURE_FEDERATED_TOKEN_FILE"])],
            &[AZURE_AUTHORITY],
        ),
        (&[AZURE_CLIENT, AZURE_TENANT, ("client_secret", &["AZURE_CLIENT_SECRET"])], &[AZURE_AUTHORITY]),
    ],
    instance: &[AZURE_CLIENT, ("msi_endpoint", &["AZURE_MSI_ENDPOINT"])],
    placeholders: &["bearer_token"],
    advice: "AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_TOKEN, or a client's or workload identity's variables",
};

/// It has no `Debug`, so that it cannot be logged.
pub struct Settings {
    pub values: BTreeMap<&'static str, String>,
    pub allow_http: bool,
}

impl Settings {
    /// The settings that say where the store is.
    pub fn host(&self) -> String {
        let keys = [S3.endpoint.0, GCS.endpoint.0, AZURE_ACCOUNT.0];
        keys.map(|key| self.values.get(key).map_or("", String::as_str)).join(" ")
    }

    pub fn choose(address: &Address, variables: &Variables) -> Result<Self, Failure> {
        let provider = match address.cloud {
            Cloud::S3 => &S3,
            Cloud::Gcs => &GCS,
            Cloud::Azure => &AZURE,
        };
        let present = |settings: &[Setting]| -> Vec<(&'static str, String)> {
            settings
                .iter()
                .filter_map(|&(key, names)| Some((key, variables.get(names)?.to_owned())))
                .collect()
        };
        let mut values = BTreeMap::from_iter(present(provider.general));
        if let (Cloud::S3, Some(region)) = (address.cloud, &address.region) {
            values.insert("region", region.clone());
        }
        if address.cloud == Cloud::Azure && !values.contains_key(AZURE_ACCOUNT.0) {
            return Err(Failure::new(Reason::MissingCredentials, "set AZURE_STORAGE_ACCOUNT_NAME"));
        }

        let allow_http = address.insecure || variables.get(provider.allow_http) == Some("true");
        if let Some(endpoint) = address.endpoint.as_deref().or(variables.get(provider.endpoint.1)) {
            check_endpoint(endpoint, allow_http, address.auth)?;
            values.insert(provider.endpoint.0, endpoint.trim_end_matches('/').to_owned());
        }

        match address.auth {
            Auth::Environment => {
                let usable =
                    provider.sign_ins.iter().find(|(needed, _)| present(needed).len() == needed.len());
                let Some((needed, optional)) = usable else {
                    let advice = provider.advice;
                    let message =
                        format!("no credentials: set {advice}; or set auth to Anonymous or Instance");
                    return Err(Failure::new(Reason::MissingCredentials, message));
                };
                values.extend(present(needed).into_iter().chain(present(optional)));
            }
            Auth::Anonymous => {
                values.extend(provider.placeholders.iter().map(|&key| (key, "anonymous".to_owned())));
                values.insert("skip_signature", "true".to_owned());
            }
            Auth::Instance => values.extend(present(provider.instance)),
        }
        // Most values become HTTP headers, and the client panics on one that cannot.
        let is_broken = |value: &str| value.contains(|c: char| c.is_control());
        match values.iter().find(|(key, value)| **key != "service_account_key" && is_broken(value)) {
            Some((key, _)) => {
                Err(Failure::new(Reason::InvalidSource, format!("the {key} has a line break in it")))
            }
            None => Ok(Self { values, allow_http }),
        }
    }
}

fn check_endpoint(endpoint: &str, allow_http: bool, auth: Auth) -> Result<(), Failure> {
    let url = Url::parse(endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let problem = match url {
        None => "the endpoint must be an https:// or http:// address",
        Some(url) if url.password().is_some() || url.query().is_some() => {
            "the endpoint cannot hold credentials or a query"
        }
        Some(url) if url.scheme() == "http" && !allow_http => {
            "the endpoint is plain HTTP; allow that with --insecure, or with `insecure: true` in the source"
        }
        Some(_) if auth == Auth::Instance => {
            "auth Instance cannot be used with an endpoint, which would receive the machine's own credentials"
        }
        Some(_) => return Ok(()),
    };
    Err(Failure::new(Reason::InvalidSource, problem))
}

#[cfg(test)]
mod tests {
    use baton_rollout::Source;

    use super::*;

    const ACCOUNT: (&str, &str) = ("AZURE_STORAGE_ACCOUNT", "account");
    const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];

    fn choose(cloud: Cloud, source: Source, variables: &[(&str, &str)]) -> Result<Vec<&'static str>, Reason> {
        let settings = Settings::choose(&Address::new(cloud, "bucket", &source), &variables.into());
        settings.map(|settings| settings.values.into_keys().collect()).map_err(|failure| failure.reason)
    }

    fn source(auth: Auth, endpoint: Option<&str>) -> Source {
        Source { auth, endpoint: endpoint.map(String::from), ..Source::new("") }
    }

    #[test]
    fn partial_credentials_never_fall_through_to_a_metadata_service() {
        let cases: [(Cloud, &[(&str, &str)]); 8] = [
            (Cloud::S3, &[]),
            (Cloud::S3, &[("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "")]),
            (Cloud::S3, &[("AWS_ROLE_ARN", "role")]),
            (Cloud::S3, &[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/role")]),
            (Cloud::Gcs, &[]),
            (Cloud::Azure, &[]),
            (Cloud::Azure, &[ACCOUNT]),
            (Cloud::Azure, &[ACCOUNT, ("AZURE_CLIENT_ID", "id"), ("AZURE_TENANT_ID", "tenant")]),
        ];
        for (cloud, variables) in cases {
            assert_eq!(
                choose(cloud, source(Auth::Environment, None), variables),
                Err(Reason::MissingCredentials)
            );
        }
    }

    #[test]
    fn each_choice_passes_only_its_own_credentials() {
        let all = [KEYS[0], KEYS[1], ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/role")];
        let keys = |auth| choose(Cloud::S3, source(auth, None), &all).unwrap();
        assert_eq!(keys(Auth::Environment), ["access_key_id", "secret_access_key"]);
        assert_eq!(keys(Auth::Instance), ["container_credentials_relative_uri"]);

        let address = Address::new(Cloud::S3, "bucket", &source(Auth::Anonymous, None));
        let anonymous = Settings::choose(&address, &all[..].into()).unwrap().values;
        assert_eq!(Vec::from_iter(anonymous.into_values()), ["anonymous", "anonymous", "true"]);
    }

    #[test]
    fn endpoints_are_checked_wherever_they_come_from() {
        for (auth, endpoint) in [
            (Auth::Instance, "https://store.test"),
            (Auth::Environment, "http://store.test"),
            (Auth::Environment, "store.test:9000"),
            (Auth::Environment, "https://me:password@store.test"),
        ] {
            assert_eq!(choose(Cloud::S3, source(auth, Some(endpoint)), &KEYS), Err(Reason::InvalidSource));
            let variables = [KEYS[0], KEYS[1], ("AWS_ENDPOINT_URL", endpoint)];
            assert_eq!(choose(Cloud::S3, source(auth, None), &variables), Err(Reason::InvalidSource));
        }
    }

    #[test]
    fn object_store_knows_every_setting() {
        use object_store::{aws::AmazonS3ConfigKey, azure::AzureConfigKey, gcp::GoogleConfigKey};
        fn check<K: std::str::FromStr>(provider: &Provider) {
            let sign_ins =
                provider.sign_ins.iter().flat_map(|(needed, optional)| needed.iter().chain(*optional));
            let settings =
                sign_ins.chain(provider.general).chain(provider.instance).chain([&provider.endpoint]);
            for key in settings.map(|(key, _)| key).chain(provider.placeholders).chain(&["skip_signature"]) {
                assert!(key.parse::<K>().is_ok(), "{key}");
            }
        }
        check::<AmazonS3ConfigKey>(&S3);
        check::<GoogleConfigKey>(&GCS);
        check::<AzureConfigKey>(&AZURE);
    }
}
