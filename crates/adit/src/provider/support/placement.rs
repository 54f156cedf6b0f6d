//! Which instance a resource is on, when its `target` may have come to name another.

use std::collections::BTreeMap;
use std::sync::Arc;

use adit_core::{Error, ErrorKind, Reporter, Result};
use adit_remote::{InstanceId, Login, Target, Wait};
use adit_ssm::Presence;
use adit_tfplugin::{Attr, Outlook};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{Call, login, reporter};

/// A resource's `target`, `user` and `instance_id`.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub target: &'a Attr<String>,
    pub user: &'a Attr<String>,
    pub instance_id: &'a Attr<String>,
}

/// The instances that each name led to in this run's refresh, which asks AWS once for a name.
#[derive(Default)]
pub struct Names(Mutex<BTreeMap<String, Arc<OnceCell<Matches>>>>);

type Matches = Result<Vec<InstanceId>>;

impl Placement<'_> {
    /// Returns whether these arguments lead to the same user and instance as `prior`, however they
    /// are spelled. Going from a name to the id that it led to is no change.
    pub fn is_same(self, prior: Self) -> bool {
        let Some((now, before)) = self.login().zip(prior.login()) else {
            return false;
        };
        let is_same_instance = now.target == before.target
            || prior
                .stored()
                .is_some_and(|id| now.target == Target::Id(id));
        is_same_instance && now.user == before.user && *self.user != Attr::Unknown
    }

    /// Returns whether the stored instance is gone for good, and `target` now names another. It is
    /// part of a refresh, so what cannot be found out is only a warning.
    pub async fn is_superseded(self, call: &Call) -> bool {
        let Some((Login { target, .. }, stored)) = self.login().zip(self.stored()) else {
            return false;
        };
        if matches!(target, Target::Id(_)) || !call.provider.is_configured() {
            return false;
        }
        let check = async {
            let names = &call.provider.names.0;
            let cell = Arc::clone(names.lock().entry(target.to_string()).or_default());
            let named = cell.get_or_init(|| matches(call, &target)).await.clone()?;
            if named.iter().all(|id| *id == stored) {
                return Ok(false);
            }
            Ok(presence(call, &stored).await? == Presence::Gone)
        };
        check.await.unwrap_or_else(|error: Error| {
            let warning = Error::failed(format!("cannot tell whether {target} is still {stored}"))
                .detail(error.one_line())
                .hint("A target that is an instance's id needs no such check.");
            reporter(call).warn(&warning);
            false
        })
    }

    /// Returns the `instance_id` of a plan that has work to do. It is known wherever that is safe,
    /// since an unknown one replaces every resource that uses it as its `target`.
    pub async fn planned_instance<T, Private>(
        self,
        prior: Option<Self>,
        outlook: &Outlook<'_, T, Private>,
        call: &Call,
    ) -> Attr<String> {
        // Before the first run it stays unknown, which makes an ephemeral resource wait for that run.
        let Some((Login { target, .. }, prior)) = self.login().zip(prior) else {
            return Attr::Unknown;
        };
        let stored = prior.stored();
        if let Target::Id(id) = target {
            let stays = stored.is_none_or(|stored| stored == id);
            return if stays {
                Attr::Known(id.to_string())
            } else {
                Attr::Unknown
            };
        }
        // An argument that is not known yet may come from the instance that will get the name.
        let may_stay = outlook.is_known && !outlook.changed.contains(&"target");
        let Some(stored) = stored.filter(|_| may_stay && call.provider.is_configured()) else {
            return Attr::Unknown;
        };
        let (named, presence) = tokio::join!(matches(call, &target), presence(call, &stored));
        // No name leads to an instance while it is stopped.
        let names_another = named.is_ok_and(|named| !named.is_empty() && !named.contains(&stored));
        if names_another || presence == Ok(Presence::Gone) {
            return Attr::Unknown;
        }
        Attr::Known(stored.to_string())
    }

    /// Describes the planned instance for a message: by its id if that is known.
    pub fn describe(self) -> String {
        match (self.instance_id.text(), self.login()) {
            (Some(id), _) => id.to_owned(),
            (
                None,
                Some(Login {
                    target: Target::Id(id),
                    ..
                }),
            ) => id.to_string(),
            (None, Some(login)) => format!("the instance that {} then names", login.target),
            (None, None) => "its new target".to_owned(),
        }
    }

    fn login(self) -> Option<Login> {
        login(self.target, self.user).ok()?
    }

    fn stored(self) -> Option<InstanceId> {
        self.instance_id.text().map(InstanceId::new)
    }
}

async fn matches(call: &Call, target: &Target) -> Matches {
    let account = call.provider.account().await?;
    match account.resolve_all(target, Wait::none()).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

async fn presence(call: &Call, instance: &InstanceId) -> Result<Presence> {
    call.provider.account().await?.presence(instance).await
}
