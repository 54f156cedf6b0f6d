//! Finding out which of a secret's passwords its server has, without changing either.

use adit_aws::Aws;
use adit_core::{Error, Masker, Result};
use serde::Serialize;

use crate::aws::{Secrets, look_up, rds};
use crate::document::Document;
use crate::lock::LockId;
use crate::login::{Endpoint, Prober, Protocol};
use crate::machine::CONSISTENCY_DELAY;
use crate::server::{Description, Login, Reset};
use crate::store::Secret;
use crate::{Target, Verification};

/// A question about a secret: does its server accept it?
#[derive(Clone)]
pub struct Check {
    /// The secret's name or ARN.
    pub secret_id: String,
    /// The database or cache, or `None` to take it from the secret.
    pub target: Option<Target>,
    /// A value that stands for "no password yet", and is never sent.
    pub placeholder: String,
}

/// The answer to a [`Check`].
#[derive(Debug, Serialize)]
pub struct Agreement {
    /// Whether the server accepts the secret's current version.
    pub agrees: bool,
    /// That version.
    pub version_id: Option<String>,
    /// The user that it names.
    pub username: Option<String>,
    /// The pending version, if the server accepts that instead.
    pub pending_version_id: Option<String>,
    /// What was found, as a sentence without its full stop.
    pub finding: String,
}

impl Check {
    /// Logs in with the secret's current version, and after a refusal once with a pending one. An
    /// error means that it cannot be told whether the secret and the server agree.
    pub async fn run(&self, aws: &Aws, verification: Verification) -> Result<Agreement> {
        let secrets = Secrets::new(aws, &self.secret_id)?;
        let prober = Prober::new(verification)?;
        let mut masker = Masker::default();
        let answer = async {
            let first = Box::pin(self.look(aws, &secrets, &prober, &mut masker)).await?;
            // The first version of a new secret may not show yet.
            if first.version_id.is_none() {
                tokio::time::sleep(CONSISTENCY_DELAY).await;
            }
            // A rotation may have ended between the read and the login.
            if first.agrees || secrets.metadata().await?.labels.current == first.version_id {
                return Ok(first);
            }
            Box::pin(self.look(aws, &secrets, &prober, &mut masker)).await
        };
        let answer = Box::pin(answer).await;
        answer.map_err(|error| masker.mask_error(error))
    }

    /// Returns the version whose password the server is proved to have while a rotation is
    /// unfinished, or `None` if nothing proves it. The proof is a login, or else RDS's event.
    pub async fn live_version(
        &self,
        aws: &Aws,
        verification: Option<Verification>,
    ) -> Result<Option<String>> {
        if let Some(verification) = verification {
            let found = self.run(aws, verification).await?;
            return Ok(if found.agrees {
                found.version_id
            } else {
                found.pending_version_id
            });
        }
        let secrets = Secrets::new(aws, &self.secret_id)?;
        let labels = Box::pin(secrets.metadata()).await?.labels;
        let lock = labels.pending.as_deref().and_then(LockId::parse);
        let Some(lock) = lock.filter(|lock| lock.sql_overlap.is_none()) else {
            return Ok(None);
        };
        let target = match self.target.clone() {
            Some(target) => Some(target),
            None => secrets.document(labels.current.as_deref()).await?.target(),
        };
        let Some(target) = target else {
            return Ok(None);
        };
        if target.is_cache() {
            return Ok(labels.current);
        }
        let is_changing = look_up(aws, &target, false).await?.is_changing;
        let resets = Box::pin(rds::resets(aws, &target, lock.began)).await?;
        let is_applied =
            !is_changing && !resets.is_empty() && resets.iter().all(|reset| *reset == Reset::Done);
        Ok(labels.pending.filter(|_| is_applied))
    }

    async fn look(
        &self,
        aws: &Aws,
        secrets: &Secrets,
        prober: &Prober,
        masker: &mut Masker,
    ) -> Result<Agreement> {
        let metadata = secrets.metadata().await?;
        let Secret {
            current, pending, ..
        } = metadata.labels;
        let document = match &current {
            Some(version) => secrets.document(Some(version)).await?,
            None => Document::default(),
        };
        let mut answer = Agreement {
            agrees: false,
            username: document.username().map(str::to_owned),
            version_id: current.clone(),
            pending_version_id: None,
            finding: "the secret holds no password but the placeholder".to_owned(),
        };
        let stored = document.real_password(&self.placeholder);
        let pending = pending.filter(|pending| Some(pending) != current.as_ref());
        if stored.is_none() && pending.is_none() {
            document.check_password_key()?;
            return Ok(answer);
        }
        let server = self.find_server(aws, &document, metadata.database).await?;
        let endpoint = Endpoint {
            database: document.text("dbname").map(str::to_owned),
            ..Endpoint::of(&server)?
        };
        if server.user.is_none() && endpoint.protocol != Protocol::Redis {
            return Err(Error::failed("the secret has no \"username\""));
        }
        let place = format!("{}:{}", endpoint.host, endpoint.port);
        if let Some(password) = stored {
            masker.add(password);
            answer.agrees = accepts(prober, &endpoint, server.login(password)).await?;
            let verb = if answer.agrees { "accepts" } else { "refuses" };
            answer.finding = format!("{place} {verb} the password that the secret holds");
        }
        // Another tool's pending version may have no value, and it cannot change the answer.
        if !answer.agrees
            && let Some(version) = pending.filter(|version| LockId::parse(version).is_some())
            && let Ok(next) = secrets.document(Some(&version)).await
            && let Some(password) = next.password().filter(|password| Some(*password) != stored)
        {
            masker.add(password);
            let login = Login {
                user: next.username().or(server.user.as_deref()),
                password,
            };
            if accepts(prober, &endpoint, login).await == Ok(true) {
                answer.finding = format!(
                    "{place} has the password of an unfinished rotation, and not the secret's current one"
                );
                answer.pending_version_id = Some(version);
            }
        }
        Ok(answer)
    }

    /// Returns where the secret's user logs in: at the target that the caller named, at the secret's
    /// own host, or at the database that the secret belongs to.
    async fn find_server(
        &self,
        aws: &Aws,
        document: &Document,
        managed_for: Option<Target>,
    ) -> Result<Description> {
        let engine = document.text("engine");
        let target = match (&self.target, engine, document.host()) {
            (Some(target), ..) => Some(target.clone()),
            (None, Some(_), Some(_)) => None,
            _ => managed_for.or_else(|| document.target()),
        };
        let mut server = match (&target, engine) {
            (Some(target), _) => look_up(aws, target, true)
                .await
                .map_err(|error| error.context(format!("cannot find {target}")))?,
            (None, Some(engine)) => Description {
                engine: engine.to_owned(),
                ..Description::default()
            },
            (None, None) => {
                return Err(Error::failed("nothing says which server the secret is for").hint(
                    "Put \"engine\" and \"host\" in the secret, or name its RDS instance or cluster, or its ElastiCache group or user.",
                ));
            }
        };
        if matches!(target, None | Some(Target::CacheUser(_)))
            && let Some(host) = document.host()
        {
            let default_port = Protocol::of(&server.engine).map(Protocol::default_port);
            let port = document.port()?.or(default_port).unwrap_or_default();
            server.address = Some((host.to_owned(), port));
        }
        if !matches!(target, Some(Target::CacheGroup(_))) {
            server.user = document.username().map(str::to_owned).or(server.user);
        }
        Ok(server)
    }
}

/// Returns whether the server accepts the login, and fails where that proves nothing.
async fn accepts(prober: &Prober, endpoint: &Endpoint, login: Login<'_>) -> Result<bool> {
    let works = prober.log_in(endpoint, login).await?;
    let wrong = Login {
        password: "adit-expects-a-refusal",
        ..login
    };
    // A cache never locks an account, and may be open to all.
    if works && endpoint.protocol == Protocol::Redis && prober.log_in(endpoint, wrong).await? {
        return Err(Error::failed("the cache accepts any password"));
    }
    Ok(works)
}
