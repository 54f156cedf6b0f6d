//! Whether a secret is that of the server whose password would be written into it.

use adit_core::{Error, Result};

use crate::Target;
use crate::document::{Document, is_same_host};
use crate::server::Description;

/// Refuses a secret that names another user, database or host.
pub(super) fn check(document: &Document, target: &Target, server: &Description) -> Result<()> {
    if let Some(real) = &server.user
        && let Some(stored) = document.usernames().find(|stored| stored != real)
    {
        return Err(Error::failed(format!("the secret is for the user {stored:?}, and this would change the password of {real:?} on {target}"))
            .hint("AWS's API changes only that user's password. For an application's user, give --strategy, or use adit_user_password."));
    }
    let is_its_host = document.host().is_some_and(|host| is_host_of(host, server));
    if let Some(named) = document.target()
        && (target.is_cache() || !is_named(document, target) && !is_its_host)
    {
        return Err(Error::failed(format!("the secret belongs to {named}, and this would fill it with the password of {target}"))
            .hint("Check both names. If the database was renamed or restored, correct the identifier in the secret first."));
    }
    match foreign_host(document, target, server) {
        Some((host, error)) if rds_labels(host).is_some() && !is_proxy(host) => Err(error.hint(
            "Check both names. If the database was renamed or restored, correct the host in the secret first.",
        )),
        _ => Ok(()),
    }
}

/// Refuses a secret whose host is a proxy or a name of the user's own, which can lead anywhere, unless
/// an identifier in the secret vouches for it.
///
/// Only a new change is refused. Release 0.1 began rotations of such secrets, and those are finished.
pub(super) fn check_alias(
    document: &Document,
    target: &Target,
    server: &Description,
) -> Result<()> {
    match foreign_host(document, target, server) {
        Some((_, error)) if !is_named(document, target) => Err(error.hint(format!(
            "Check both names. If that host leads to this server, say so by adding {:?}: {:?} to the secret.",
            id_keys(target)[0],
            short_id(target)
        ))),
        _ => Ok(()),
    }
}

/// Returns the secret's host if it is not the server's, with the error that says so.
fn foreign_host<'d>(
    document: &'d Document,
    target: &Target,
    server: &Description,
) -> Option<(&'d str, Error)> {
    let host = document.host().filter(|host| !is_host_of(host, server))?;
    let (real, _) = server.address.as_ref()?;
    let summary = format!(
        "the secret is for the host {host}, and this would fill it with the password of {target}, which is at {real}"
    );
    Some((host, Error::failed(summary)))
}

/// Returns whether an identifier in the secret is the target's.
fn is_named(document: &Document, target: &Target) -> bool {
    id_keys(target)
        .iter()
        .filter_map(|key| document.text(key))
        .any(|named| named.eq_ignore_ascii_case(short_id(target)))
}

/// Returns the keys that can hold the target's identifier, the usual one first.
fn id_keys(target: &Target) -> &'static [&'static str] {
    match target {
        Target::RdsInstance(_) => &["dbInstanceIdentifier", "dbClusterIdentifier"],
        Target::RdsCluster(_) => &["dbClusterIdentifier", "dbInstanceIdentifier"],
        Target::CacheGroup(_) | Target::CacheUser(_) => &["replicationGroupId"],
    }
}

/// Returns the target's identifier, also where the user gave its ARN.
fn short_id(target: &Target) -> &str {
    target.id().rsplit(':').next().unwrap_or_default()
}

/// Returns whether a host is the server, or one of its readers, replicas or members.
pub(crate) fn is_host_of(host: &str, server: &Description) -> bool {
    let Some((real, _)) = &server.address else {
        return false;
    };
    // The same identifier in another account has another zone.
    let relative = rds_labels(host)
        .filter(|(_, zone)| rds_labels(real).is_some_and(|(_, own)| own == *zone))
        .map(|(id, _)| id);
    is_same_host(host, real)
        || server
            .aliases
            .iter()
            .any(|alias| is_same_host(host, alias) || relative.as_deref() == Some(alias))
}

/// Returns whether a host is an endpoint of RDS Proxy.
pub(crate) fn is_proxy(host: &str) -> bool {
    let mut later_labels = host.split('.').skip(1);
    rds_labels(host).is_some()
        && later_labels.any(|label| label.to_lowercase().starts_with("proxy-"))
}

/// Splits one of RDS's host names into the database's identifier and the zone that all databases of
/// one account and region share.
pub(crate) fn rds_labels(host: &str) -> Option<(String, String)> {
    let host = host.trim_end_matches('.').to_lowercase();
    let (id, rest) = host.split_once('.')?;
    let is_aws = [".amazonaws.com", ".amazonaws.com.cn"]
        .iter()
        .any(|domain| rest.ends_with(domain));
    if !is_aws
        || !rest
            .split('.')
            .any(|label| label == "rds" || label == "docdb")
    {
        return None;
    }
    let zone = ["cluster-custom-", "cluster-ro-", "cluster-"]
        .iter()
        .find_map(|prefix| rest.strip_prefix(prefix))
        .unwrap_or(rest);
    Some((id.to_owned(), zone.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_must_name_this_server_or_something_that_leads_to_it() {
        let host = |labels: &str| format!("{labels}.us-east-1.rds.amazonaws.com");
        let server = Description {
            user: Some("master".to_owned()),
            address: Some((host("db.cluster-abc"), 5432)),
            aliases: vec![host("db.cluster-ro-abc"), "member".to_owned()],
            ..Description::default()
        };
        let named = |host: &str| json!({"host": host, "dbClusterIdentifier": "db"});
        for (secret, is_accepted) in [
            (json!({"host": host("DB.cluster-abc") + ":5432"}), true),
            (json!({"host": host("db.cluster-ro-abc") + "."}), true),
            (json!({"host": host("member.abc")}), true),
            (json!({"host": host("member.xyz")}), false),
            (json!({"host": host("db.cluster-xyz")}), false),
            (json!({"host": "db.example.test"}), false),
            (named("db.example.test"), true),
            (named(&host("pool.proxy-abc")), true),
            (named(&host("other.cluster-abc")), false),
            (json!({"user": "master"}), true),
            (json!({"user": "app"}), false),
            (json!({"username": "master", "User": "app"}), false),
        ] {
            let document = Document::parse(&secret.to_string().into()).unwrap();
            let target = Target::RdsCluster("db".to_owned());
            let verdict = check(&document, &target, &server)
                .and_then(|()| check_alias(&document, &target, &server));
            assert_eq!(verdict.is_ok(), is_accepted, "{secret}: {verdict:?}");
        }
    }
}
