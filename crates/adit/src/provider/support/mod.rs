//! What the types share.

mod arguments;
mod claims;
mod destroy;
mod diagnostics;
mod hosts;
mod listen;
mod notices;
mod placement;
mod removal;
mod succession;
mod unconfigured;

pub use self::arguments::{at_most_one, check_variable_names, login, parse, required, wait};
pub use self::claims::Claims;
pub use self::destroy::{on_unreachable, unless_gone};
pub use self::diagnostics::{Diagnose, LiveReporter, diagnostic, reporter};
pub use self::hosts::{account, host, planned_host, stored_host};
pub use self::listen::{listen, listening_on};
pub use self::notices::{
    announce, because_of, check_source_is_as_planned, warn_not_kept, warn_source_changed,
};
pub use self::placement::{Names, Placement};
pub use self::removal::begin_removal;
pub use self::succession::{Refreshed, Succession};
pub use self::unconfigured::remote_or_refusal;

pub type Call = adit_tfplugin::Call<super::Adit>;
pub type Checked<T = ()> = Result<T, adit_tfplugin::Diagnostic>;
