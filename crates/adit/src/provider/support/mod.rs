//! What the types share.

mod arguments;
mod diagnostics;
mod hosts;

pub use self::arguments::{at_most_one, check_variable_names, login, parse, required, wait};
pub use self::diagnostics::{Diagnose, LiveReporter, diagnostic, reporter};
pub use self::hosts::{account, host, stored_host, unless_gone};

pub type Call = adit_tfplugin::Call<super::Adit>;
pub type Checked<T = ()> = Result<T, adit_tfplugin::Diagnostic>;
