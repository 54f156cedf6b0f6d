//! The provider block.

use adit_aws::{AssumeRole, Dialect, Keys, Options, Service, WebIdentity};
use adit_core::{Error, duration};
use adit_ssm::Settings;
use adit_tfplugin::{Attr, List, Map, block};

use super::support::{Checked, Diagnose, diagnostic, parse};

block! {
    /// Tunnels, commands and files over AWS Session Manager, at-most-once Lambda calls, and
    /// crash-safe password changes.
    ///
    /// The provider block is optional. Settings that it leaves out come from the environment and the shared AWS config
    /// files, which are read as hashicorp/aws reads them. Its AWS arguments are spelled as in
    /// hashicorp/aws too.
    pub struct Config {
        /// The AWS region.
        region: String [optional],
        /// A profile from the shared files.
        profile: String [optional],
        /// An AWS access key id. With `secret_key`, it is used instead of the default credential sources.
        access_key: String [optional],
        /// The secret key for `access_key`.
        secret_key: String [optional, sensitive],
        /// The session token of temporary keys.
        token: String [optional, sensitive],
        /// The config files to read instead of `~/.aws/config`.
        shared_config_files: List<String> [optional],
        /// The credentials files to read instead of `~/.aws/credentials`.
        shared_credentials_files: List<String> [optional],
        /// Refuse to work in any other account.
        allowed_account_ids: List<String> [optional],
        /// Refuse to work in any of these accounts.
        forbidden_account_ids: List<String> [optional],
        /// The proxy for API calls and sessions, as `http://[USER:PASSWORD@]HOST:PORT`. An empty string means no proxy. Default `HTTPS_PROXY`.
        https_proxy: String [optional, sensitive],
        /// The hosts, domains and address ranges to reach without the proxy, separated by commas. Default `NO_PROXY`.
        no_proxy: String [optional],
        /// A PEM file with the certificate authorities to trust in place of the system's. Default `AWS_CA_BUNDLE`, or else the profile's `ca_bundle`.
        custom_ca_bundle: String [optional],
        /// Call AWS's FIPS endpoints. Default `AWS_USE_FIPS_ENDPOINT`, or else the profile's `use_fips_endpoint`.
        use_fips_endpoint: bool [optional],
        /// A reason to record in CloudTrail for each session. Up to 256 characters. Default `ADIT_REASON`.
        reason: String [optional],
        /// The session document that commands and files go through. It must take a `command` parameter. Default `ADIT_COMMAND_DOCUMENT`, or else `AWS-StartInteractiveCommand`.
        command_document: String [optional],
        /// The maximum size in bytes of a message to an instance, from 1024 to 65536. Sizes above 1024 upload faster but are untested on AWS, so use no more than `adit selftest --measure` reports. Default `ADIT_FRAME_SIZE`, or else 1024.
        frame_size: u32 [optional],
        assume_role: List<Role> [optional],
        assume_role_with_web_identity: List<WebIdentityRole> [optional],
        endpoints: List<Endpoints> [optional],
    }
}

block! {
    /// A role to assume. Repeat the block for a chain.
    struct Role {
        /// The role's ARN. If it is not set, the block is ignored.
        role_arn: String [optional],
        /// The session's name in CloudTrail.
        session_name: String [optional],
        /// How long each set of credentials lasts. They are renewed as needed.
        duration: String [optional],
        /// The external id that the role's trust policy requires.
        external_id: String [optional],
        /// A JSON policy that narrows the role.
        policy: String [optional],
        /// Managed policies that narrow the role.
        policy_arns: List<String> [optional],
        /// The source identity to record for the role session.
        source_identity: String [optional],
        /// Session tags.
        tags: Map<String> [optional],
        /// The tags that pass on to later roles.
        transitive_tag_keys: List<String> [optional],
    }
}

block! {
    /// A role to assume with an OpenID Connect token, before any `assume_role`.
    struct WebIdentityRole {
        /// The role's ARN. Default `AWS_ROLE_ARN`.
        role_arn: String [optional],
        /// The role session's name. Default `AWS_ROLE_SESSION_NAME`.
        session_name: String [optional],
        /// How long each set of credentials lasts.
        duration: String [optional],
        /// A JSON policy that narrows the role.
        policy: String [optional],
        /// Managed policies that narrow the role.
        policy_arns: List<String> [optional],
        /// The OpenID Connect token.
        web_identity_token: String [optional, sensitive],
        /// A file that holds the token. Default `AWS_WEB_IDENTITY_TOKEN_FILE`.
        web_identity_token_file: String [optional],
    }
}

block! {
    /// Custom endpoint URLs, to use instead of AWS's public ones.
    struct Endpoints {
        /// For EC2.
        ec2: String [optional],
        /// For ECS.
        ecs: String [optional],
        /// For EKS.
        eks: String [optional],
        /// For ElastiCache.
        elasticache: String [optional],
        /// For KMS.
        kms: String [optional],
        /// For Lambda.
        lambda: String [optional],
        /// For RDS.
        rds: String [optional],
        /// For Secrets Manager.
        secretsmanager: String [optional],
        /// For Systems Manager.
        ssm: String [optional],
        /// For the sessions' websockets, in place of the host that AWS names.
        ssmmessages: String [optional],
        /// For STS.
        sts: String [optional],
    }
}

impl Config {
    pub(super) fn read(&self) -> Checked<(Options, Settings)> {
        let keys = match (given(&self.access_key), given(&self.secret_key)) {
            (Some(access_key), Some(secret)) => Some(Keys {
                access_key,
                secret_key: secret.into(),
                token: given(&self.token).map(Into::into),
            }),
            (None, None) => None,
            _ => {
                return Err(
                    diagnostic(&Error::usage("access_key and secret_key go together"))
                        .at("access_key"),
                );
            }
        };
        if self.assume_role_with_web_identity.items().count() > 1 {
            return Err(diagnostic(&Error::usage(
                "there can be only one assume_role_with_web_identity block",
            )));
        }
        let options = Options {
            dialect: Dialect::Terraform,
            credentials_optional: false,
            region: given(&self.region),
            profile: given(&self.profile),
            keys,
            shared_config_files: self.shared_config_files.items().map(Into::into).collect(),
            shared_credentials_files: self
                .shared_credentials_files
                .items()
                .map(Into::into)
                .collect(),
            allowed_account_ids: self.allowed_account_ids.items().cloned().collect(),
            forbidden_account_ids: self.forbidden_account_ids.items().cloned().collect(),
            https_proxy: self.https_proxy.cloned().map(Into::into),
            no_proxy: given(&self.no_proxy),
            ca_bundle: given(&self.custom_ca_bundle).map(Into::into),
            use_fips: self.use_fips_endpoint.cloned().unwrap_or(false),
            web_identity: self
                .assume_role_with_web_identity
                .items()
                .next()
                .map(WebIdentityRole::read)
                .transpose()?,
            assume_roles: self
                .assume_role
                .items()
                .filter_map(|role| role.read().transpose())
                .collect::<Checked<_>>()?,
            endpoints: self.endpoints.items().flat_map(Endpoints::read).collect(),
            mfa_prompt: None,
        };
        let settings = Settings {
            reason: given(&self.reason),
            command_document: given(&self.command_document),
            frame_size: self.frame_size.known().map(|bytes| *bytes as usize),
        }
        .or_from_env();
        options.validate().diagnose()?;
        settings.validate_reason().at("reason")?;
        settings.validate_frame_size().at("frame_size")?;
        Ok((options, settings))
    }
}

impl Role {
    fn read(&self) -> Checked<Option<AssumeRole>> {
        let Some(role_arn) = given(&self.role_arn) else {
            return Ok(None);
        };
        Ok(Some(AssumeRole {
            role_arn,
            session_name: given(&self.session_name),
            duration: parse(&self.duration, "assume_role", duration::parse)?,
            external_id: given(&self.external_id),
            policy: given(&self.policy),
            policy_arns: self.policy_arns.items().cloned().collect(),
            source_identity: given(&self.source_identity),
            tags: self
                .tags
                .members()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            transitive_tag_keys: self.transitive_tag_keys.items().cloned().collect(),
            mfa_serial: None,
        }))
    }
}

impl WebIdentityRole {
    fn read(&self) -> Checked<WebIdentity> {
        Ok(WebIdentity {
            role_arn: given(&self.role_arn),
            session_name: given(&self.session_name),
            duration: parse(
                &self.duration,
                "assume_role_with_web_identity",
                duration::parse,
            )?,
            policy: given(&self.policy),
            policy_arns: self.policy_arns.items().cloned().collect(),
            token: given(&self.web_identity_token).map(Into::into),
            token_file: given(&self.web_identity_token_file).map(Into::into),
        })
    }
}

impl Endpoints {
    fn read(&self) -> impl Iterator<Item = (Service, String)> {
        [
            (Service::Ec2, &self.ec2),
            (Service::Ecs, &self.ecs),
            (Service::Eks, &self.eks),
            (Service::ElastiCache, &self.elasticache),
            (Service::Kms, &self.kms),
            (Service::Lambda, &self.lambda),
            (Service::Rds, &self.rds),
            (Service::SecretsManager, &self.secretsmanager),
            (Service::Ssm, &self.ssm),
            (Service::SsmMessages, &self.ssmmessages),
            (Service::Sts, &self.sts),
        ]
        .into_iter()
        .filter_map(|(service, url)| Some((service, given(url)?)))
    }
}

/// As in hashicorp/aws, an empty string is as good as none.
fn given(value: &Attr<String>) -> Option<String> {
    value.cloned().filter(|text| !text.is_empty())
}
