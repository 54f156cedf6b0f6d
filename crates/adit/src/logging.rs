//! Debug logs, on stderr.

use std::env;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::console::messages::Messages;

/// Logs at the level that `variable` names, if it is set.
///
/// Only adit's own crates are ever logged: the SDK and the websocket library print tokens, payloads
/// and passwords at their finer levels.
pub fn start(variable: &str) {
    let level = match env::var(variable) {
        Ok(name) if name.is_empty() || name.eq_ignore_ascii_case("off") => return,
        Ok(name) => name.parse().unwrap_or(Level::DEBUG),
        Err(_) => return,
    };
    let subscriber = tracing_subscriber::registry()
        .with(Targets::new().with_target("adit", level))
        .with(
            tracing_subscriber::fmt::layer()
                .with_ansi(false)
                .with_writer(|| Messages),
        );
    // Not `init`, which would also take the `log` crate's one logger from the SSH front.
    let _ = tracing::subscriber::set_global_default(subscriber);
}
