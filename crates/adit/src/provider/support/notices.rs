//! What a plan says beside its list of changes.
//!
//! A warning is all that a provider can add to a plan. Terraform plans again before it applies, and
//! shows the warning again at the end, so each is worded to hold at both times.

use adit_core::{Error, Reporter};
use adit_tfplugin::{Attr, Diagnostic};

use super::{Call, Checked, Diagnose, reporter};

/// Says what the apply does, and why.
pub fn announce(call: &Call, what: &str, why: &str) {
    reporter(call).warn(&Error::failed(format!("this apply {what}")).detail(why));
}

/// Returns the sentence that gives changed arguments as the reason for some work.
pub fn because_of(changed: &[&str], is_known: bool) -> String {
    let names = changed.join(", ");
    if is_known {
        format!("The reason is a change of: {names}.")
    } else {
        format!(
            "The reason is a change of: {names}. A value that turns out the same at apply does not count."
        )
    }
}

/// Says that a result which is now to be kept stays null, since it was not kept when it was made.
pub fn warn_not_kept(call: &Call, argument: &'static str, results: &str, work: &str) {
    let warning = Diagnostic::error(
        format!("{results} will be null until the next {work}"),
        format!(
            "The state holds none from an earlier {work}, and {argument} alone does not start another. Change triggers to have one."
        ),
    );
    call.warnings.push(warning.at(argument));
}

/// Explains the "inconsistent final plan" that Terraform reports when a source changes after its plan.
pub fn warn_source_changed(call: &Call) {
    let warning = Error::failed("the source has changed since the last refresh")
        .detail("Terraform refuses a plan that was made before that, and calls it inconsistent.")
        .hint("Plan again.");
    reporter(call).warn(&warning);
}

/// Refuses a source whose hash is not the one that the plan showed.
pub fn check_source_is_as_planned(planned: &Attr<String>, sha256: &str) -> Checked {
    if planned.text().is_none_or(|planned| planned == sha256) {
        return Ok(());
    }
    let error = Error::failed("the source has changed since the plan, so it was not copied");
    Err(error.hint("Plan again.")).at("source")
}
