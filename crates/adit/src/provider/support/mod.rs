//! What the types share.

mod arguments;
mod destroy;
mod diagnostics;
mod hosts;

pub use self::arguments::{at_most_one, check_variable_names, login, parse, required, wait};
pub use self::destroy::{on_unreachable, unless_gone};
pub use self::diagnostics::{Diagnose, LiveReporter, diagnostic, reporter};
pub use self::hosts::{account, host, stored_host};

pub type Call = adit_tfplugin::Call<super::Adit>;
pub type Checked<T = ()> = Result<T, adit_tfplugin::Diagnostic>;
