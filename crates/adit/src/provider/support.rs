//! What the types share: errors as diagnostics, reading arguments, and reaching a stored instance.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use adit_core::{Error, ErrorKind, Reporter, Result, duration, secret, text};
use adit_remote::{Host, InstanceId, Login, Presence, Remote, Target, Wait};
use adit_tfplugin::{Attr, Diagnostic, Warnings};

use super::Adit;

pub type Call = adit_tfplugin::Call<Adit>;
pub type Checked<T = ()> = Result<T, Diagnostic>;

const USUAL_WAIT: Duration = Duration::from_mins(5);

pub fn diagnostic(error: &Error) -> Diagnostic {
    let mut summary = text::printable(error.summary());
    // Terraform's own summaries are capitalised. An id or a name in first place must stay as it is.
    if let Some(first) = summary.split(' ').next().filter(|word| {
        ["cannot", "the", "there", "no", "it", "this", "that", "lost"].contains(word)
    }) {
        summary = first[..1].to_uppercase() + &summary[1..];
    }
    let rest: Vec<String> = error
        .details()
        .iter()
        .chain(error.hints())
        .map(|part| text::printable(part))
        .collect();
    Diagnostic::error(summary, rest.join("\n\n"))
}

pub trait Diagnose<T> {
    fn diagnose(self) -> Checked<T>;

    /// Points at this argument.
    fn at(self, attribute: &'static str) -> Checked<T>;
}

impl<T> Diagnose<T> for Result<T> {
    fn diagnose(self) -> Checked<T> {
        self.map_err(|error| diagnostic(&error))
    }

    fn at(self, attribute: &'static str) -> Checked<T> {
        self.diagnose().map_err(|error| error.at(attribute))
    }
}

/// `None` if it is left out or not known yet.
pub fn parse<T>(
    value: &Attr<String>,
    name: &'static str,
    read: impl FnOnce(&str) -> Result<T>,
) -> Checked<Option<T>> {
    value.text().map(read).transpose().at(name)
}

/// For an argument that is known by now.
pub fn required<T>(value: Option<T>, name: &'static str) -> Checked<T> {
    value.ok_or_else(|| Diagnostic::error(format!("{name} must not be null"), "").at(name))
}

pub fn wait(value: &Attr<String>) -> Checked<Duration> {
    Ok(parse(value, "wait", duration::parse)?.unwrap_or(USUAL_WAIT))
}

pub fn login(target: &Attr<String>, user: &Attr<String>) -> Checked<Option<Login>> {
    parse(target, "target", str::parse::<Login>)?
        .map(|login| login.with_user(user.text()))
        .transpose()
        .at("user")
}

/// An argument that is not known yet may still turn out null, so it counts for neither side.
pub fn at_most_one(arguments: &[(&'static str, bool)]) -> Checked {
    let given: Vec<_> = arguments
        .iter()
        .filter(|(_, is_given)| *is_given)
        .map(|(name, _)| *name)
        .collect();
    match given[..] {
        [first, second, ..] => Err(Diagnostic::error(
            format!("{first} and {second} exclude each other"),
            "Give only one of them.",
        )
        .at(second)),
        _ => Ok(()),
    }
}

pub fn check_variable_names<'a>(
    mut names: impl Iterator<Item = &'a String>,
    attribute: &'static str,
) -> Checked {
    names
        .try_for_each(|name| secret::check_variable_name(name))
        .at(attribute)
}

/// Warnings become diagnostics. Progress can only be logged: a provider has no way to show any.
pub struct CallReporter(Warnings);

impl Reporter for CallReporter {
    fn progress(&self, message: &str) {
        tracing::info!("{message}");
    }

    fn warn(&self, warning: &Error) {
        tracing::warn!("{}", warning.one_line());
        self.0.push(diagnostic(warning));
    }
}

pub fn reporter(call: &Call) -> Arc<CallReporter> {
    Arc::new(CallReporter(call.warnings.clone()))
}

pub async fn remote(call: &Call) -> Checked<Remote> {
    Ok(call
        .provider
        .remote()
        .await
        .diagnose()?
        .reporting_to(reporter(call)))
}

/// The instance that `target` names now, or with `wait` once it has registered.
pub async fn host(call: &Call, login: Option<Login>, wait: Duration) -> Checked<Host> {
    remote(call)
        .await?
        .host(&required(login, "target")?, Wait::new(wait))
        .await
        .at("target")
}

/// The instance that the work was done on, whatever `target` names by now.
pub async fn stored_host(
    call: &Call,
    instance_id: &Attr<String>,
    login: Option<Login>,
) -> Checked<Option<Host>> {
    let Some(Target::Id(id)) = parse(instance_id, "instance_id", str::parse)? else {
        return Ok(None);
    };
    Ok(Some(remote(call).await?.host_by_id(
        id,
        login.and_then(|login| login.user),
        Wait::none(),
    )))
}

/// For destroy: connects, unless the instance is gone, which is a warning.
pub async fn unless_gone(
    call: &Call,
    host: Option<Host>,
    wait: Duration,
    skipped: &str,
) -> Checked<Option<Host>> {
    let Some(host) = host else { return Ok(None) };
    let (remote, id): (_, &InstanceId) = (remote(call).await?, host.instance());
    let mut error = Error::failed("");
    for patience in [Duration::ZERO, wait] {
        error = match host.with_wait(Wait::new(patience)).connect().await {
            Ok(()) => return Ok(Some(host)),
            Err(error) if error.kind() == ErrorKind::Unreachable => error,
            Err(error) => return Err(diagnostic(&error)),
        };
        match remote.presence(id).await {
            Ok(Presence::Gone) => {
                reporter(call).warn(&Error::failed(format!(
                    "{id} is gone from {}, so {skipped}",
                    remote.aws().region()
                )));
                return Ok(None);
            }
            Ok(Presence::Stopped) => {
                error = Error::failed(format!("{id} is stopped")).hint("Start it.");
                break;
            }
            Ok(Presence::Running) => {}
            Err(unsure) => {
                error = error.detail(format!("It may be gone, but {}.", unsure.summary()))
            }
        }
    }
    Err(diagnostic(&error.hint(
        "To go on without this step, take the resource out of the state with `terraform state rm`.",
    )))
}

/// For what stays open after its call: a failed provisioner or Ctrl-C ends the run without any
/// further diagnostics, so a terminal, if there is one, is told at once.
pub struct LiveReporter(pub Arc<CallReporter>, pub std::sync::Mutex<Option<String>>);

impl Reporter for LiveReporter {
    fn progress(&self, message: &str) {
        self.0.progress(message);
    }

    fn warn(&self, warning: &Error) {
        self.0.warn(warning);
        let line = text::printable(&warning.one_line());
        let is_repeat = adit_core::Locked::locked(&self.1)
            .replace(line.clone())
            .is_some_and(|last| last == line);
        if !is_repeat
            && let Ok(mut terminal) = std::fs::File::options().write(true).open("/dev/tty")
        {
            let _ = writeln!(terminal, "adit: warning: {line}");
        }
    }
}
